"""Usage events, from arrival to priced measurements."""
