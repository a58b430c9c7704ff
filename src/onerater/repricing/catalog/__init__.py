"""Changes to the catalog, which may reprice anyone."""
