"""Working out a CSV's mapping, and saying which parts of it the file does not prove."""
