"""Internal. The mechanisms and their accounting. README.md beside this file gives the proof."""
