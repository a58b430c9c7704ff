"""The queries of the ledger's tables, a module for each."""
