"""Our copy of Stripe's balance: its transactions, and the payouts that reach the bank."""
