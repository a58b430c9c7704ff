"""Invoices and credit notes as PDF and EN 16931 XML. Pure: no database, no clock."""
