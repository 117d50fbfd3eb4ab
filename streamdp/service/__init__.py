"""Internal. The daemon: its loop, its state and everything that it publishes."""
