"""The tables about customers and subscriptions, a module for each."""
