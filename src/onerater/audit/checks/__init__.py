"""The audit's checks. They share no query or bookkeeping with the code that they check."""
