"""Rating the last periods again under other prices, to compare. Nothing is stored."""
