"""Closing the month, across both raters. Days are the seller's, and currencies never mix."""
