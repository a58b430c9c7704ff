"""A bill that explains itself: each line back to its rater, price and events.

Amounts are worked out again with the audit's arithmetic, on purpose: billing's own would agree with
itself even when wrong, and a third copy would be one more to keep right.
"""

from onerater.explain.events import events_csv
from onerater.explain.lines import explain_invoice, explain_line

__all__ = ["events_csv", "explain_invoice", "explain_line"]
