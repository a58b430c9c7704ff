"""Exchange rates, and what foreign documents and postings are worth in the accounting currency."""
