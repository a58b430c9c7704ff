"""The table that every layer writes: the activity."""
