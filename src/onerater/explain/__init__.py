"""A bill that explains itself: each line back to its rater, price and events."""

from onerater.explain.events import events_csv
from onerater.explain.lines import explain_invoice, explain_line

__all__ = ["events_csv", "explain_invoice", "explain_line"]
