"""What `streamdp evaluate --json` prints, and the sentences that go with it."""

from msgspec import UNSET, Struct, UnsetType

from streamdp.schema.quality import CalibrationBin, OperatingPoint


class ModelVersion(Struct, frozen=True):
    id: str
    step: int


class Evaluation(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """If it is `private`, all that depends on the content of a record is noisy."""

    model: ModelVersion
    label: str
    classes: tuple[str, ...]
    private: bool
    epsilon: float | None = None  # for each record, if it is private
    delta: float | None = None
    records: int  # that were read
    judged: int  # of those: they were readable, and their label was one of the classes
    beats_constant: bool  # whether its log loss is plainly below `constant_log_loss`
    accuracy: float
    log_loss: float
    auc: float | UnsetType | None = UNSET  # of two classes; None unless both are plainly there
    # At 95%, of "accuracy", "log_loss" and, if it is a number, "auc".
    intervals: dict[str, tuple[float, float]]
    # Of always answering with the shares that the classes have among these records.
    constant_accuracy: float
    constant_log_loss: float
    confusions: tuple[tuple[int, ...], ...]  # true classes × predicted classes
    # These need two classes. A row is left out if too few records fall in it.
    threshold: float | None = None  # of `accuracy` and `confusions`, if one was given
    calibration: tuple[CalibrationBin, ...] = ()  # rising
    thresholds: tuple[OperatingPoint, ...] = ()  # rising

    @property
    def verdict(self) -> str:
        losses = f"its log loss is {self.log_loss:.4f}, against {self.constant_log_loss:.4f}"
        if self.beats_constant:
            return f"The model beats a constant answer: {losses}."
        if self.log_loss < self.constant_log_loss:
            return f"The model cannot be shown to beat a constant answer: {losses}."
        return f"The model is no better than a constant answer: {losses}."

    @property
    def privacy_note(self) -> str:
        if not self.private:
            return (
                "These figures are exact and NOT private: guard them like the records. "
                "With --epsilon they are noised, and may be published."
            )
        return (
            f"These figures are noised, and may be published: ε = {self.epsilon}, δ = 0 for each "
            "record, not each person. Every evaluation spends that again, and it adds to the "
            "model's own ε for a record that was also learned from."
        )
