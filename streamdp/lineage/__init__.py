"""Begins a learner from an earlier one: a published model, or a state's earlier self."""
