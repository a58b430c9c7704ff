"""Pure arithmetic: money, periods and price models."""
