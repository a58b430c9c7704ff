"""Putting rated usage on Stripe's invoices, at most once."""
