"""The sweep, which invoices the subscriptions that we bill, and its forecasts."""
