"""Closing the month, across both raters. Days are in UTC, and currencies never mix."""
