"""The stages that follow a period's prices: the discount, then the minimum."""
