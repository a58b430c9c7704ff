"""Prepaid credit as rating sees it: granted each period, drawn, returned and expired."""
