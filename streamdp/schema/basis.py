"""The coordinates in which a batch's steps are taken. The model's weights apply to plain terms."""

from typing import NamedTuple

import numpy as np

from streamdp.privacy.matrix import Array, Floats, Integers, as_slice


class Mixing(NamedTuple):
    """Replaces each group of dense columns with its matrix times those columns."""

    places: Integers  # groups × columns
    matrices: Array  # groups × columns × columns


class Basis(NamedTuple):
    """A linear map from terms to as many columns: centre, mix in turn, and scale.

    A clipped gradient carries the most signal when the columns are uncorrelated and of one size.
    """

    means: Array
    mixings: tuple[Mixing, ...]
    gains: Array  # 0 for a column that is left out
    variances: Array  # of the columns, as far as they are known
    held_variances: Array  # the same, but of an unseen bucket if any record falls in it

    @property
    def length(self) -> float:
        """A row's usual norm."""
        return float(np.sqrt(self.variances.sum())) or 1.0

    def mixed(self, places: Integers, matrix: Array, sizes: Array) -> "Basis":
        """With one more mixing, whose columns have a variance of 1 before they get these sizes."""
        gains, variances, held = np.array([self.gains, self.variances, self.held_variances])
        gains[places], variances[places], held[places] = sizes, sizes**2, sizes**2
        mixings = *self.mixings, Mixing(places[None], matrix[None])
        return Basis(self.means, mixings, gains, variances, held)

    def dense_columns(self, dense: Floats, terms: Integers) -> Floats:
        """Of some terms × records, among which are all that are mixed."""
        columns = dense - self.means[terms, None].astype(dense.dtype)
        for places, matrices in self.mixings:
            at = as_slice(terms.searchsorted(places.T).ravel().tolist())
            groups = columns[at].reshape(*places.T.shape, -1)
            mixed = np.empty_like(groups)
            np.matmul(matrices.astype(dense.dtype), groups.swapaxes(0, 1), out=mixed.swapaxes(0, 1))
            columns[at] = mixed.reshape(places.size, -1)
        columns *= self.gains[terms, None].astype(dense.dtype)
        return columns

    def plain(self, weights: Array) -> Array:
        """The weights on terms that give the same logits as these on columns."""
        plain = self.unmixed(weights)
        plain[:, -1] -= plain @ self.means  # without an intercept, all means are 0
        return plain

    def unmixed(self, weights: Array, power: int = 1) -> Array:
        """With a power of 2, it maps variances."""
        plain = weights * self.gains**power
        for places, matrices in reversed(self.mixings):
            plain[:, places] = np.einsum("rgi,gij->rgj", plain[:, places], matrices**power)
        return plain
