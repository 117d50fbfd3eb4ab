"""Internal. Scale-out: workers turn records into noisy sums, and one `run` learns from the sums."""
