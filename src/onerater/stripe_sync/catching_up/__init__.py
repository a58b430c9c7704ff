"""The steps of a reconciliation, each of which reads some of Stripe's lists."""
