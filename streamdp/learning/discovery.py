"""Decides, from noisy surveys, what the fields are and what to survey next.

Names come first, if nobody gave them. From then on the model learns, while surveys of doubling
length take a part of each record's budget to find types, scales and means.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from streamdp.learning.basis import Basis
from streamdp.learning.beliefs import Beliefs
from streamdp.learning.messages import Stage, Survey
from streamdp.learning.recipe import Recipe
from streamdp.learning.scales import NEAR_BIN, NEW_BIN
from streamdp.learning.shaping import recentred
from streamdp.learning.surveyor import make_surveyor
from streamdp.privacy.entropy import Entropy
from streamdp.privacy.mechanisms import Noisy

SURVEYED_BATCHES = 128  # discovery ends after about this many default batches
# A first survey is long enough for a bin with every record to show, at this many σ.
FIRST_SURVEY_SIGMAS = 5.4
HEAVY_TAILS = 1.7  # Laplace noise needs higher thresholds than Gaussian noise of the same σ
MOST_PATIENCE = 64
VOTE_MARGIN = 5  # a vote finds a name that a fifth of the voters hold


class Discovery(Struct):
    stage: Stage
    beliefs: Beliefs
    surveyed: int = 0  # slots, since the first names were known
    void: int = 0  # about how many of them were rejected or over a cap, if most were
    by_vote: bool = False  # the names came from votes, so more may follow
    patience: int = 1  # how much longer than usual the next search for names is
    gathered: Survey | None = None  # parts of the present survey, from inputs that ended early

    @classmethod
    def begin(cls, recipe: Recipe, basis: Basis) -> "Discovery":
        discovery = cls(Stage(), Beliefs())
        if basis.encoding.names:
            discovery.beliefs.add(f.name for f in basis.encoding.numbers if not f.bounded)
            discovery._next_survey(recipe, basis)
        elif recipe.plan.finds_names:
            discovery.by_vote = True
            discovery._next_search(recipe, basis, Stage(vote_shapes=True))
        return discovery

    def adopt(self, recipe: Recipe, basis: Basis, header: Sequence[str]) -> Basis:
        self.by_vote = False
        basis = self._add_names(recipe, basis, header)
        self._next_survey(recipe, basis)
        return basis

    def absorb(self, recipe: Recipe, basis: Basis, part: Survey, noisiness: float) -> Basis:
        """`noisiness` is that of the part's topic, whose surveys are longer by the same factor."""
        survey = self.gathered = _added(self.gathered, part)
        searching = not basis.encoding.names
        if survey.records < round(self.stage.length * noisiness) and not (
            searching and survey.names
        ):
            return basis

        most, holders = _unknown_names(survey)
        if searching and not survey.names:
            self._search_again(recipe, basis, most)
            return basis
        if not searching:
            self.surveyed += self.stage.length
            basis = self._use_sums(recipe, basis, survey)
        basis = self._add_names(recipe, basis, survey.names)
        in_vain = self.stage.vote_names and not survey.names
        self._next_survey(recipe, basis, 0 if in_vain else most, holders)
        return basis

    def _search_again(self, recipe: Recipe, basis: Basis, most: int) -> None:
        """Records that share no common shape: count their names, then vote on each name."""
        if self.stage.vote_shapes:
            self._next_search(recipe, basis, Stage(count_unknown=True))
        elif most:
            self._next_search(recipe, basis, Stage(vote_names=most))
        else:
            self.patience = min(2 * self.patience, MOST_PATIENCE)
            self._next_search(recipe, basis, Stage(vote_shapes=True))

    def _next_search(self, recipe: Recipe, basis: Basis, stage: Stage) -> None:
        bar = make_surveyor(recipe, None, Entropy(), stage, basis.encoding).names_bar
        length = math.ceil((2 if stage.vote_shapes else VOTE_MARGIN) * bar * self.patience)
        self._enter(replace(stage, length=length))

    def _next_survey(
        self, recipe: Recipe, basis: Basis, vote_names: int = 0, holders: float = 0.0
    ) -> None:
        batch = recipe.default_batch_size(basis.encoding)
        early = self._is_early(recipe, basis)
        stage = Stage(
            vote_names=vote_names * early,
            count_unknown=self.by_vote and early,
            edges=self.beliefs.edges(),
            find_mean=basis.shaping is not None and basis.encoding.intercept,
        )
        wanted = self.beliefs.unfinished or (early and (stage.edges or stage.find_mean))
        if recipe.local or not wanted:
            self.beliefs = Beliefs()
            self._enter(Stage())
            return
        surveyor = make_surveyor(recipe, None, Entropy(), stage, basis.encoding)
        length = min(self.surveyed, SURVEYED_BATCHES * batch // 2)
        if stage.vote_names:
            length = min(length, math.ceil(VOTE_MARGIN * surveyor.names_bar / holders))
        shortest = FIRST_SURVEY_SIGMAS * surveyor.histogram_noise * _tails(recipe)
        self._enter(replace(stage, length=batch * math.ceil(max(1, shortest, length) / batch)))

    def _is_early(self, recipe: Recipe, basis: Basis) -> bool:
        usable = self.surveyed - self.void
        return usable < SURVEYED_BATCHES * recipe.default_batch_size(basis.encoding)

    def _enter(self, stage: Stage) -> None:
        self.stage, self.gathered = replace(stage, number=self.stage.number + 1), None

    def _add_names(self, recipe: Recipe, basis: Basis, found: Sequence[str]) -> Basis:
        new = sorted(set(found) - set(basis.encoding.names), key=lambda name: (name.lower(), name))
        if not (names := new[: recipe.room_for_fields(basis.encoding)]):
            return basis
        self.beliefs.add(names)
        return basis.with_fields(names, recipe.buckets)

    def _use_sums(self, recipe: Recipe, basis: Basis, survey: Survey) -> Basis:
        if (mean := survey.sums.get("mean")) and basis.shaping:
            offset, std = mean.values[0] / survey.records, mean.std / survey.records
            basis = replace(basis, shaping=recentred(basis.shaping, basis.encoding, offset, std))
        if counts := survey.sums.get("histograms"):
            shares = dict(zip(self.stage.edges, counts.values / survey.records, strict=True))
            std = counts.std / survey.records
            wary = std * _tails(recipe)
            self.void += round(self.stage.length * _void_share(counts, survey.records))
            basis = self.beliefs.rescale(basis, shares, wary)
            basis = self.beliefs.mute_identifiers(basis, shares, std, survey.records)
            last = not self._is_early(recipe, basis)
            basis = self.beliefs.settle_types(basis, shares, wary, last=last)
        return basis


def _void_share(counts: Noisy, records: int) -> float:
    """Every usable record is in one bin of each histogram, so each one's total counts them."""
    fields, bins = counts.values.shape
    usable = counts.values.sum() / fields / records
    doubt = NEAR_BIN * counts.std * math.sqrt(bins / fields) / records
    return min(1.0, float(1 - usable)) if usable + doubt < 0.5 else 0.0


def _tails(recipe: Recipe) -> float:
    return HEAVY_TAILS if recipe.plan.pure else 1.0


def _unknown_names(survey: Survey) -> tuple[int, float]:
    """How many unknown names a record may hold, and the share of records that hold any."""
    if (noisy := survey.sums.get("unknown")) is None:
        return 0, 0.0
    counts = noisy.values[0]
    common = np.flatnonzero(counts > NEW_BIN * noisy.std + 1)
    return int(max(2**common, default=0)), float(counts[common].sum() / survey.records)


def _added(gathered: Survey | None, part: Survey) -> Survey:
    if gathered is None:
        return part
    sums = {
        name: Noisy(
            noisy.values + part.sums[name].values, math.hypot(noisy.std, part.sums[name].std)
        )
        for name, noisy in gathered.sums.items()
    }
    return Survey(gathered.records + part.records, sums, (*gathered.names, *part.names))
