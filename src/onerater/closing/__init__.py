"""Closing the books: the checklist, accruals, the lock, and reopening."""
