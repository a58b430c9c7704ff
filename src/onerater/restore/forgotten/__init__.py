"""Entering the invoices that were issued after the backup was made."""
