"""The double-entry journal over both raters, and the closings that lock its days."""
