"""The half of a move that calls Stripe. It cannot price seats; the other half cannot call."""
