"""Usage that is billed while its period is running."""
