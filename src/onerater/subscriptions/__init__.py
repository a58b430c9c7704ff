"""Customers, their subscriptions, and which rater owns which time."""
