"""Which findings mean that the books are wrong, as against waiting for a person."""

# Everything that an audit finds is stored under this prefix, so the next audit can clear it.
AUDIT_PREFIX = "audit_"

# It tells everybody that billing is paused, so it cannot be dismissed.
RESTORED = "restored"

# Opened while recording Stripe's invoices: somebody has been charged a wrong amount.
_WRONGLY_CHARGED = (
    "stripe_line_edited",
    "stripe_seats_overlap",
    "stripe_second_subscription",
    "stripe_usage_billed_twice",
)

_KINDS = ", ".join(f"'{kind}'" for kind in _WRONGLY_CHARGED)
IS_VIOLATION = f"(starts_with(kind, '{AUDIT_PREFIX}') OR kind IN ({_KINDS}))"
