"""The `subscriptions` table, a module for each concern."""
