"""Internal. The two sides of the privacy line: lane.py sees records, learner.py never does."""
