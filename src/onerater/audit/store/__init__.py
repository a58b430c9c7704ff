"""The queries of the audit's own table."""
