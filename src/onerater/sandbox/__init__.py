"""A Stripe simulator and the demo. No billing code imports this."""
