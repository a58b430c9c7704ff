"""Checks of the Stripe account, and of what we assume of Stripe."""
