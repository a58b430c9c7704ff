"""Invoicing usage before its period ends, on demand or at a spend threshold."""
