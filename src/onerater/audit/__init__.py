"""Invariants, findings and explanations."""
