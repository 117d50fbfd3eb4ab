"""The budget of a held batch: a privacy filter (Feldman and Zrnic, 2021) over its slots."""

from collections.abc import Mapping, Sequence

import numpy as np

from streamdp.privacy.plan import Plan, Share

# Float rounding in a sum of fractions. The plan's ROUNDING_MARGIN is a thousand times as much.
SLACK = 1e-12


class Overspent(Exception):
    """A query would take some slot past its budget. Nothing was released."""


class Budget:
    """Every slot starts with one record's budget, and pays for each query that it is in.

    The budget is divided among purposes, and a query asks for a fraction of its purpose's part.
    """

    def __init__(self, plan: Plan, purposes: Mapping[str, float]) -> None:
        self.plan, self.totals = plan, plan.divide(purposes)
        self._spent = {purpose: np.zeros(0) for purpose in self.totals}

    def left(self, purpose: str, slots: Sequence[range]) -> float:
        """The fraction that all of these slots still have."""
        spent = self._spent[purpose]
        return 1 - float(max((spent[r.start : r.stop].max(initial=0) for r in slots), default=0))

    def spend(self, purpose: str, slots: Sequence[range], fraction: float) -> Share:
        """Charge the slots, and return the share by which to noise one sum over them."""
        # A slot that is twice in one sum would cost four times its share.
        edges = [0, *(edge for run in slots for edge in (run.start, run.stop))]
        if edges != sorted(edges):
            raise ValueError("the runs of slots must be in order, and must not overlap")
        if not 0 < fraction <= self.left(purpose, slots) + SLACK:
            raise Overspent(f"a query asked for {fraction:.6g} of the budget for {purpose}")
        spent = self._spent[purpose]
        if edges[-1] > len(spent):
            spent = self._spent[purpose] = np.pad(spent, (0, edges[-1]))
        for run in slots:
            spent[run.start : run.stop] += fraction
        return Share(self.totals[purpose].amount * fraction, self.plan.pure)
