"""Begins a learner from an earlier one: a published model, or an older release's state."""
