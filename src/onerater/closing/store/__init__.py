"""The queries of the tables that closing writes, a module for each."""
