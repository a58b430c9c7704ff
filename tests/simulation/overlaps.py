"""Seats that are truly paid for twice, so that the product must keep a finding open for each.

A person can cut a paid period short in Stripe without a credit. If we then take the subscription
over before that period would have ended, both raters have charged for the rest of it.
"""

from fractions import Fraction

from tests.simulation.accounts import from_seconds
from tests.simulation.billed import billed_lines, is_for_seats, listed
from tests.simulation.catalogs import cents_of
from tests.simulation.model.arithmetic import nearest, seconds
from tests.simulation.model.subscription import Key

OVERLAP = "stripe_seats_overlap"


def real_overlaps(world):
    """The cents paid twice, by the numbers of Stripe's invoice and of ours."""
    overlaps = {}
    for name, owes in world.model.subscriptions.items():
        for theirs, ours in world.model.periods_charged_by_both(owes, world.now):
            invoices = [
                invoice
                for invoice in world.stripe_invoices(customer=world.accounts[name].stripe_customer)
                if invoice["status"] not in ("draft", "void")
            ]
            lines = [(invoice, line) for invoice in invoices for line in invoice["lines"]["data"]]
            if any(_gives_back(line, theirs) for _, line in lines):
                continue
            key = Key(name, "seats by us", ours.start)
            our_line = next((line for line in billed_lines(world) if line.key == key), None)
            for invoice, line in lines if our_line else ():
                if is_for_seats(line) and _period_of(line) == (theirs.start, theirs.whole[1]):
                    cents = _paid_twice(line["amount"], theirs, our_line.cents, ours)
                    cents -= _credited(world, invoice["id"], our_line.invoice)
                    if cents > 0:
                        overlaps[f"{invoice['number']} {our_line.invoice}"] = cents
    return overlaps


def _period_of(line):
    return from_seconds(line["period"]["start"]), from_seconds(line["period"]["end"])


def _gives_back(line, cut_short):
    return line["amount"] < 0 and _period_of(line) == (cut_short.end, cut_short.whole[1])


def _paid_twice(their_cents, theirs, our_cents, ours):
    """At the lower of the two prices."""
    rate = min(
        Fraction(their_cents, seconds(theirs.start, theirs.whole[1])),
        Fraction(our_cents, seconds(ours.start, ours.whole[1])),
    )
    return nearest(rate * seconds(ours.start, min(theirs.whole[1], ours.whole[1])))


def _credited(world, stripe_invoice, our_number):
    notes = listed(world, "/v1/credit_notes", invoice=stripe_invoice)
    ours = world.books.sql(
        "SELECT n.* FROM invoices n JOIN invoices i ON i.id = n.credits WHERE i.number = %s",
        [our_number],
    )
    by_us = sum(cents_of(note.subtotal, note.currency) for note in ours)
    return sum(note["subtotal"] for note in notes) - by_us
