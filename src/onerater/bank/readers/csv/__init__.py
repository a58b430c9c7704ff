"""Reading a bank's CSV export, and working out what its columns mean."""
