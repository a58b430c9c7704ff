"""Joins that go from a few rows to a few more, whatever the planner believes of the tables."""


def looked_up(table: str, condition: str) -> str:
    """A FROM item, whose condition may name the items before it.

    `OFFSET 0` keeps it a look-up. In a plain join, a planner that takes the table or a partial
    index for empty reads all of it, and keeps that plan while a burst of renewals fills it.
    """
    return f"LATERAL (SELECT * FROM {table} WHERE {condition} OFFSET 0)"


# To follow hand-overs `h`, and then their lines `l`.
THEIR_LINES = f"{looked_up('hand_over_lines', 'hand_over = h.id')} l"
THEIR_MEASUREMENTS = f"{looked_up('measurements', 'id = l.measurement')} m"
THEIR_INVOICES = f"{looked_up('stripe_invoices', 'id = h.stripe_invoice')} i"
