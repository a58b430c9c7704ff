"""The queries of usage, by the table that they own."""
