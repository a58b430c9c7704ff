"""Everything that talks to Stripe; the only importer of its SDK."""
