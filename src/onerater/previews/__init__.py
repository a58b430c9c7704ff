"""A preview is the real operation, rolled back; confirming it gives the same or is refused."""
