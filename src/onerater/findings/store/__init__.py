"""The queries of the findings table."""
