"""Changing what things cost, and showing whose bills that changes."""
