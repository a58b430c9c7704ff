"""Every read and write of `events`, but for the audit's own."""
