"""Internal. Where records come from."""
