"""The tables about Stripe, a module for each."""
