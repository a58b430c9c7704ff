"""The queries of the journal's tables, a module for each."""
