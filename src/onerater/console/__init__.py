"""The web console and the customer's own page. They contain no billing logic."""
