"""Internal. Experiments and forecasts that drive the real learner."""
