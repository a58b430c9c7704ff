"""Checking the books from the stored facts, with none of the billing code."""
