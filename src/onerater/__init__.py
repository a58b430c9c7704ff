"""Billing for customers on Stripe and on bank transfer: one unit, one rater, per line."""
