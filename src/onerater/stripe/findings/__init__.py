"""What needs a person, among Stripe's subscriptions and invoices."""
