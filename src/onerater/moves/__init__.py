"""Changing who prices a subscription's seats, always at the date that is billed through."""
