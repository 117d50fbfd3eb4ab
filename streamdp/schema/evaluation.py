"""What `streamdp evaluate --json` prints, and the sentences that go with it."""

from msgspec import UNSET, Struct, UnsetType

from streamdp.schema.quality import CalibrationBin, OperatingPoint

LARGE_EPSILON = 5  # past it, the bound lets an attacker be right more than 99 times in 100


class ModelVersion(Struct, frozen=True):
    id: str
    step: int
    seeded: bool = False  # and so not private


class Evaluation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """If it is `private`, all that depends on the content of a record is noisy."""

    model: ModelVersion
    label: str
    classes: tuple[str, ...]
    private: bool
    epsilon: float | None = None  # if it is private
    delta: float | None = None
    max_per_person: int | None = None  # with it, `epsilon` is for each person
    per_event: bool = False  # whether the copies of an event counted once
    records: int  # that were read
    judged: int  # of those: they were readable, and their label was one of the classes
    beats_constant: bool  # whether its log loss is plainly below `constant_log_loss`
    accuracy: float
    log_loss: float
    largest_loss: float | None = None  # if it is private: a record's loss counted up to this
    sure_and_wrong: int = 0  # if private: about how many lost more, if that shows through the noise
    auc: float | UnsetType | None = UNSET  # of two classes; None unless both are plainly there
    # At 95%, of "accuracy", "log_loss" and, if it is a number, "auc".
    intervals: dict[str, tuple[float, float]]
    # Of always answering with the shares that the classes have among these records.
    constant_accuracy: float
    constant_log_loss: float
    confusions: tuple[tuple[int, ...], ...]  # true classes × predicted classes
    confusion_noise: float = 0.0  # the standard deviation of each
    # These need two classes. A row is left out if too few records fall in it.
    threshold: float | None = None  # of `accuracy` and `confusions`, if one was given
    calibration: tuple[CalibrationBin, ...] = ()  # rising
    thresholds: tuple[OperatingPoint, ...] = ()  # rising

    @property
    def verdict(self) -> str:
        losses = f"its log loss is {self.log_loss:.4f}, against {self.constant_log_loss:.4f}"
        if self.largest_loss is not None:
            losses += f", if no record's loss counts above {self.largest_loss:.1f}"
        if self.sure_and_wrong:
            losses += (
                f". But it was very sure and wrong on about {self.sure_and_wrong:,} records, so "
                f"its whole log loss may be as high as {self.intervals['log_loss'][1]:.4f}"
            )
        if self.beats_constant:
            return f"The model beats a constant answer: {losses}."
        if self.auc is None or self.constant_accuracy == 1:
            lack = "shows through the noise" if self.private else "is among these records"
            return f"The model cannot be judged: no second class {lack}."
        least = self.intervals["log_loss"][0] if self.private else self.log_loss
        claim = "cannot be shown to beat" if least < self.constant_log_loss else "is no better than"
        ranks = "auc" in self.intervals and self.intervals["auc"][0] > 0.5
        but = " It does rank the records better than chance, as its AUC shows." * ranks
        return f"The model {claim} a constant answer: {losses}.{but}"

    @property
    def privacy_note(self) -> str:
        if not self.private:
            return (
                "These figures are exact and NOT private: guard them like the records. "
                "With --epsilon they are noised."
            )
        unit = f"{'event' if self.per_event else 'record'}, not each person"
        if self.max_per_person is not None:
            unit = f"person, of whose records up to {self.max_per_person:,} count"
        spent = f"ε = {self.epsilon:.15g}, δ = 0 for each {unit}. Each evaluation spends that again"
        if self.model.seeded:
            return (
                f"These figures are noised: {spent}. But the model was made with a seed and is "
                "NOT private, so nothing protects the records that it learned from."
            )
        is_weak = (self.epsilon or 0) >= LARGE_EPSILON
        use = "but so large an ε promises little" if is_weak else "and may be published"
        return (
            f"These figures are noised, {use}: {spent}, and it adds to the model's own ε for "
            "anyone that the model also learned from."
        )
