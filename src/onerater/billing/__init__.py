"""The sweep, which bills the subscriptions that we hold, and its forecasts."""
