"""Moving in: subscriptions, usage and open invoices from files."""
