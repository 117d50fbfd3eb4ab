"""Internal. The River adapter."""
