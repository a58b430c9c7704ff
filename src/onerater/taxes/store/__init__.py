"""The tables about tax, a module for each."""
