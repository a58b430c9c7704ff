"""The tables that only the console uses, a module for each."""
