"""What a guarantee means, in plain sentences. Every figure is rounded against the claim."""

import math
from decimal import ROUND_CEILING, Context

from streamdp.durations import in_words
from streamdp.schema.document import Guarantee

FALSE_ALARMS = 0.01
SAYS_LITTLE = 0.99  # an attacker's share of right guesses


def rounded_up(figure: float) -> str:
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{figure:.12g}')):g}"


def lifetime_claim(guarantee: Guarantee) -> str:
    """Describe how the loss adds up over periods. The text is empty if there are none."""
    period, epsilon = guarantee.period_seconds, guarantee.lifetime_epsilon
    if period is None or epsilon is None:
        return ""
    periods = f"{guarantee.periods:,} period" + "s" * (guarantee.periods != 1)
    limit = guarantee.lifetime_epsilon_limit
    return (
        f"That holds for each period of {in_words(period)}, and the loss grows with each. Records "
        f"were read in {periods} so far, and the lifetime figure is ε = {rounded_up(epsilon)}, "
        f"δ = {rounded_up(guarantee.lifetime_delta or 0)}. "
        + (f"Learning stops before ε passes {limit:g}." if limit else "No limit is set on it.")
    )


def what_an_attacker_learns(guarantee: Guarantee) -> list[str]:
    if not guarantee.private:
        return ["Whoever knows the seed can take the noise away, so nothing limits an attacker."]
    unit = "event" if guarantee.event_window else "record"
    secret, others = f"versions of one {unit}", f"{unit}s"
    if guarantee.unit == "person":
        secret, others = "versions of a person's data (one may be their absence)", "people's data"
    right, found = _best_attack(guarantee.epsilon, guarantee.delta)
    sentences = [
        f"An attacker who knows all other {others}, sees all that is published, and must choose "
        f"between two equally likely {secret}, is right at most {_percent(right)} of the time"
        + (" from one period" if guarantee.period_seconds else "")
        + ", where a coin is right 50% of the time.",
        f"A test that is wrong about {FALSE_ALARMS:.0%} of the cases in which a suspicion is "
        f"false confirms at most {_percent(found)} of those in which it is true.",
    ]
    if guarantee.lifetime_epsilon and (guarantee.periods or 0) > 1:
        right, found = _best_attack(guarantee.lifetime_epsilon, guarantee.lifetime_delta or 0)
        sentences[-1] = (
            f"{sentences[-1].removesuffix('.')}; from all periods so far, these two figures are "
            f"{_percent(right)} and {_percent(found)}."
        )
    if right > SAYS_LITTLE:
        sentences.append("So large an ε therefore promises little.")
    else:
        sentences.append(
            "The model does show what is true of many people, and that may tell about anyone, "
            "whether or not their records were used."
        )
    return sentences


def _best_attack(epsilon: float, delta: float) -> tuple[float, float]:
    """Bound any attack's accuracy at even odds, and its true positive rate at FALSE_ALARMS."""
    odds = math.exp(min(epsilon, 100))
    return (odds + delta) / (odds + 1), odds * FALSE_ALARMS + delta


def _percent(share: float) -> str:
    return f"{rounded_up(100 * min(share, 1.0))}%"
