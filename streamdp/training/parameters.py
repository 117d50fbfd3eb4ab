"""The encoding, its preconditioner and the weights, which discovery must change together."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.privacy.matrix import Array
from streamdp.schema.encoding import Encoding
from streamdp.schema.fields.base import DenseField, Field
from streamdp.schema.messages import Preconditioner
from streamdp.training.optimiser import Iterates
from streamdp.training.preconditioning import first_preconditioner, row_length

# A field whose terms vary little gets a larger gain, by this power of their variance.
EQUALISING_POWER = -0.45
LEAST_VARIANCE = 0.05
RIDGE = 0.003  # keeps weights small when they are carried to terms that are nearly alike


class Parameters(Struct, frozen=True, rename={"preconditioner": "shaping"}):
    encoding: Encoding
    preconditioner: Preconditioner | None
    iterates: Iterates

    @classmethod
    def blank(cls, encoding: Encoding, rows: int) -> "Parameters":
        return cls(encoding, first_preconditioner(encoding), Iterates.zeros(rows, encoding.size))

    def with_fields(self, fields: Iterable[Field]) -> "Parameters":
        """Terms that stay keep their weights, their means and their gains."""
        encoding = Encoding(fields, self.encoding.intercept)
        if (encoding.names, encoding.terms) == (self.encoding.names, self.encoding.terms):
            return replace(self, encoding=encoding)
        sources = encoding.sources_in(self.encoding)

        def move(values: Array, fresh: Array) -> Array:
            return np.where(sources >= 0, values[..., sources], fresh) if values.size else fresh

        blank, old = Parameters.blank(encoding, len(self.iterates.current)), self.iterates
        before, after, zeros = self.preconditioner, blank.preconditioner, blank.iterates.current
        if before and after:
            gain = before.gain * (row_length(self.encoding) / row_length(encoding))
            if encoding.intercept:
                gain[-1] = after.gain[-1]
            after = Preconditioner(move(before.mean, after.mean), move(gain, after.gain))
        current, velocity, average = (
            move(w, zeros) for w in (old.current, old.velocity, old.average)
        )
        return Parameters(encoding, after, Iterates(current, velocity, average, old.steps))

    def with_scales(self, surveyed: Mapping[str, tuple[Array, float]]) -> "Parameters":
        """Fits dense fields to their quantiles, given the share of records that hold each.

        A field's weights are carried over, so that they give nearly the same function of it.
        """
        encoding, old = self.encoding, self.iterates
        assert self.preconditioner is not None
        fields, length = list(encoding.fields), row_length(encoding)
        mean, gain = self.preconditioner.mean.copy(), self.preconditioner.gain.copy()
        weights = np.array([old.current, old.velocity, old.average])
        for kind, alike, cells, terms in encoding.sections(DenseField):
            gains = np.array(list(kind.gains.values()))
            for index, field in enumerate(alike):
                if field.name not in surveyed:
                    continue
                quantiles, present = surveyed[field.name]
                if (fitted := field.fitted(quantiles)) is None:
                    continue
                old_terms, old_means = _centred_terms(field, quantiles)
                new_terms, new_means = _centred_terms(fitted, quantiles)
                ridge = np.diag(RIDGE * len(quantiles) / gains**2)
                carry = np.linalg.solve(new_terms @ new_terms.T + ridge, new_terms @ old_terms.T)
                at = np.arange(terms.start + index, terms.stop, len(alike))
                moved = weights[..., at] @ carry.T
                if encoding.intercept:
                    weights[..., -1] += present * (weights[..., at] @ old_means - moved @ new_means)
                    mean[at] = present * new_means
                weights[..., at], fields[cells.start + index] = moved, fitted
                variance = new_terms.var(axis=1) @ gains**2
                gain[at] = gains / length * (variance + LEAST_VARIANCE) ** EQUALISING_POWER
        return Parameters(
            Encoding(fields, encoding.intercept),
            Preconditioner(mean, gain),
            Iterates(weights[0], weights[1], weights[2], old.steps),
        )


def _centred_terms(field: DenseField, cells: Array) -> tuple[Array, Array]:
    """Terms × cells, less each term's mean; and those means."""
    terms = np.empty((len(field.gains), 1, len(cells)))
    field.formula([field])(cells[:, None], terms)
    means = terms.mean(axis=2)
    return terms[:, 0] - means, means[:, 0]
