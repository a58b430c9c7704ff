"""Readers of Stripe's objects. They call nothing and store nothing."""
