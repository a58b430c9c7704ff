"""The table that the client itself writes."""
