"""What a person may change about a subscription, each with its preview."""
