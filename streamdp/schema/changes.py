"""The account of a live state's changes of settings. It is stored, and published with the model."""

import dataclasses
from collections.abc import Iterable, Sequence

from msgspec import Struct

from streamdp.privacy.plan import Plan


class Change(Struct, frozen=True, omit_defaults=True):
    """One restart with other settings, and the budget that held until then."""

    records: int  # that had been used before it
    epsilon: float
    delta: float
    topic_epsilon: dict[str, float] = {}
    periods: int = 0  # that had begun
    dropped: tuple[str, ...] = ()  # the fields that lost their weights


def untried(changes: Sequence[Change], records: int, periods: int) -> list[Change]:
    """The newest ones, since which no record has been used and no period has begun."""
    return [each for each in changes if (each.records, each.periods) == (records, periods)]


def plan_after(changes: Iterable[Change], plan: Plan) -> Plan:
    """The present plan, with those before it. They differ from it in their budgets alone."""
    earlier = []
    for change in changes:
        old = dataclasses.replace(
            plan, epsilon=change.epsilon, delta=change.delta, topic_epsilon=change.topic_epsilon
        )
        earlier.append((old, change.periods))
    return dataclasses.replace(plan, earlier=tuple(earlier)) if earlier else plan
