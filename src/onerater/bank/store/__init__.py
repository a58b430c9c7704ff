"""The tables about statement files, a module for each. Entries are in `receivables.store`."""
