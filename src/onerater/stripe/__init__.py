"""Our side of the subscriptions that Stripe bills."""
