"""The web console and the customer's own page. They hold no billing logic."""
