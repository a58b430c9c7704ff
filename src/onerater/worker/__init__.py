"""Background work. Jobs only wake work up; what is owed is found by query."""
