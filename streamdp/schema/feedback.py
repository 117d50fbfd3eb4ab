"""The columns of the feedback tally, from which the learner sets its own pace."""

# With their weights. A usable record adds 1 to `usable`, and to `curvature` how firmly it holds
# the model in place: next to nothing, if the model is sure of its label.
COLUMNS = {"usable": 0.5, "curvature": 1.0}
