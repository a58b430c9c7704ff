"""Prices agreed with one customer."""
