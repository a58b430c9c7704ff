"""Following Stripe's subscriptions: their customers, terms and periods."""
