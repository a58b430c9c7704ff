"""Invoices and credit notes: drafts, tax, numbers, issuing, views and PDFs."""
