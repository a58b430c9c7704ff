"""Writing a backup, restoring one, and trying one out."""
