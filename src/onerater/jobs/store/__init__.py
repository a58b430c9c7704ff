"""The tables about background work, a module for each."""
