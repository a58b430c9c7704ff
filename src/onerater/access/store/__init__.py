"""The tables of keys, users and links, a module for each."""
