"""The queries of each table that this package owns."""
