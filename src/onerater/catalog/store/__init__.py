"""The tables of prices, a module for each."""
