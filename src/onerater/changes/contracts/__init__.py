"""Entering and amending contracts."""
