"""The tables that say whether billing is paused, a module for each."""
