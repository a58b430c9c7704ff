"""The table of previews."""
