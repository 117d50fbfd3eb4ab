"""One plain sentence on how good a model is."""

from streamdp.schema.quality import Estimate, Quality

# A model has shown its worth if it beats guessing by this margin, and by so much of the noise.
# The alert in deploy/prometheus/alerts.yml has the same figures.
MARGIN, DEVIATIONS = 0.01, 3
TOO_NOISY = 0.06


def gain_over_guessing(quality: Quality | None) -> Estimate | None:
    """Return the AUC less 0.5 or, with many classes, the gain in accuracy. None if unmeasured."""
    if quality and quality.auc:
        return Estimate(quality.auc.value - 0.5, quality.auc.std)
    return quality.gain if quality else None


def beats_base_rate(quality: Quality | None) -> bool | None:
    """Whether the model is clearly better than guessing. None if nothing has been measured."""
    gain = gain_over_guessing(quality)
    return gain.value > MARGIN + DEVIATIONS * gain.std if gain else None


def is_plainly_useless(quality: Quality | None) -> bool:
    """Whether it was measured well, and found no better than guessing."""
    gain = gain_over_guessing(quality)
    return gain is not None and gain.std <= TOO_NOISY and gain.value < MARGIN + 2 * gain.std


def verdict(quality: Quality | None) -> str:
    if quality is None or not (measure := quality.auc or quality.gain):
        return "The model cannot be shown to be useful: its quality has not been measured."
    if quality.auc:
        figures = f"AUC {measure.value:.3f} ± {measure.std:.3f}, where guessing gives 0.5"
    else:
        figures = f"its accuracy less that of guessing the commonest class is {_percent(measure)}"
    records = quality.scored_records
    figures += f", over about {round(records, -2) if records > 1000 else records:,} recent records"
    if quality.positive_ratio:
        figures += f", of which {_percent(quality.positive_ratio)} were positive"
    if beats_base_rate(quality):
        return f"The model beats its base rate: {figures}."
    if not is_plainly_useless(quality):
        return (
            f"The model cannot be shown to be useful: {figures}. It takes more records, or a "
            "larger epsilon, to tell it from guessing."
        )
    return f"The model is no better than its base rate, as far as can be told: {figures}."


def _percent(share: Estimate) -> str:
    digits = 2 if share.std < 0.001 or abs(share.value) < 0.01 else 1
    return f"{share.value:.{digits}%} ± {share.std:.{digits}%}"
