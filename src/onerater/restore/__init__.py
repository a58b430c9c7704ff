"""Backups, and making the books whole again after one is restored."""
