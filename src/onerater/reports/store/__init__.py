"""The queries of the reports' own tables."""
