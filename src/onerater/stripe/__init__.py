"""Our side of the subscriptions that Stripe holds."""
