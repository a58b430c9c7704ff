"""Running an operation once under a key: the API's Idempotency-Key, or a form's token."""
