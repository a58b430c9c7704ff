"""The queries of the currencies' tables, a module for each."""
