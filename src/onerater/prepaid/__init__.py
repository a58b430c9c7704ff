"""Granting prepaid credit, withdrawing it, and showing its balance and history."""
