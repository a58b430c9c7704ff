"""Monthly recurring revenue, and how it moves."""
