"""Our own invoices: the sweep, numbering, tax and documents."""
