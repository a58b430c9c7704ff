"""The tables that only the sweep and its dry run write, a module for each."""
