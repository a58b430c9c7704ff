"""What the kinds of finding about Stripe are built from.

Each query gives `subject, subscription, amount, currency, detail` for the subscriptions named in
`%(names)s`. A finding clears when its query no longer returns it.

They run for every invoice, so each starts from those subscriptions and goes on by key.
"""

from typing import NamedTuple


class Kind(NamedTuple):
    name: str
    query: str
    # These may name {subject}, {subscription}, {detail}, and {quoted}, for a shell.
    cause: str
    remedy: str
    # What `detail` counts, for a kind with no amount: dismissed, it returns when that grows.
    counts: str | None = None


# The subquery hides the names from the planner, so it has no reason to plan each call afresh.
ANY_NAME = "ANY((SELECT %(names)s::text[])::text[])"
NAMED = f"subscription = {ANY_NAME}"
