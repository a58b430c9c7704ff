"""Keeping in step with Stripe: its webhooks, the worker's upkeep, and reconciliation."""
