"""Three months of a small mail company, on the real engine and the Stripe simulator."""
