"""Invoices and reminders by SMTP."""
