"""A contract as a form."""
