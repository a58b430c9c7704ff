"""The table of used keys."""
