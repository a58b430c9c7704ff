"""Which tax a sale carries, and at which rate on which day. Stripe taxes its own invoices."""
