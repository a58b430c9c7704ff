"""Messages about what has happened, each committed with the work that it tells of."""
