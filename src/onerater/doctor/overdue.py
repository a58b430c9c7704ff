"""The work that is waiting, as both `doctor` and the metrics read it from the books."""

# What the sweep is to bill, each at its `current_period_end`.
UNBILLED = """
    subscriptions
    WHERE status IN ('trialing', 'active') AND stripe_sub_id IS NULL AND set_aside IS NULL
"""

# When Stripe created the oldest draft that still waits for its usage.
OLDEST_WAITING_DRAFT = """
    SELECT min(created_at) FROM (
        SELECT created_at FROM stripe_invoices WHERE wants_usage AND status = 'draft'
        UNION ALL
        SELECT i.created_at FROM hand_overs h JOIN stripe_invoices i ON i.id = h.stripe_invoice
        WHERE h.state IN ('ready', 'sent') AND i.status = 'draft') waiting
"""
