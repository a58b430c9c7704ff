"""Which of Stripe's lines a correction gives back, and how much of each. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from uuid import UUID

from onerater.core.db.pool import Connection
from onerater.invoices.left_to_give_back import Billed, Charged, MeterPeriod
from onerater.stripe.store import stripe_tags
from onerater.stripe.store.hand_overs import Correction, Piece
from onerater.usage.measurements import Measurement
from onerater.usage.store.measurements import find_measurements, has_uninvoiced_charge


@dataclass
class Plan:
    pieces: list[Piece] = field(default_factory=list)
    # Those that reach an invoice of ours, from before a move. Our credit note gives all of each.
    ours: list[Measurement] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)
    # Those whose credit notes could change the plan.
    stripe_invoices: set[str] = field(default_factory=set)


def plan_corrections(
    connection: Connection, waiting: Sequence[Measurement], unsettled: Sequence[Correction] = ()
) -> Plan:
    """Spreads each correction over the lines that billed it, as far as is left of them.

    One waits if it shares those lines with an `unsettled` one, since what is left is not known.
    """
    plan, negative = Plan(), [m for m in waiting if m.line_amount < 0]
    billed = Billed(connection)
    charged = billed.usage_lines(negative)
    begun: set[MeterPeriod] = set()
    unknown = {
        billed.pool_of(MeterPeriod(h.subscription, h.period_start, h.meter, h.rate))
        for h in unsettled
    }
    place_of = cache(partial(stripe_tags.find_creditable, connection))
    pooled = (line for key, lines in charged.items() if not key.meter for line in lines)
    ids = [line.stored.measurement for line in pooled if line.stored.measurement]
    measured = find_measurements(connection, ids) if ids else {}
    for m in negative:
        key, wanted = billed.pool_of(m), -m.line_amount
        if key in unknown:
            continue
        in_order = charged[key] if key.meter else _own_first(m, charged[key], measured)
        lines = [(line, place_of(line.stored.measurement)) for line in in_order if line.left]
        creditable = [(line, place) for line, place in lines if place]
        if sum(line.left for line, _ in creditable) < wanted:
            if has_uninvoiced_charge(connection, *key):
                continue
            if any(line.issuer == "stripe" and not place for line, place in lines):
                plan.obstacles.append("The invoice that billed it is void, or was not paid for.")
                continue
            if sum(line.left for line, _ in lines) >= wanted:
                plan.stripe_invoices.update(place.stripe_invoice for _, place in creditable)
                # What is left of Stripe's lines is known only once its credit notes are made.
                if key not in begun:
                    plan.ours.append(m)
                    for line, _ in lines:
                        wanted -= line.take(min(wanted, line.left)).amount
                continue
            if not creditable:
                plan.obstacles.append("Too little is left of the lines that billed it.")
        for line, place in creditable:
            stripe_invoice, stripe_line = place.stripe_invoice, place.stripe_line_id
            begun.add(key)
            plan.stripe_invoices.add(stripe_invoice)
            if amount := line.take(min(wanted, line.left)).amount:
                is_first = wanted == -m.line_amount
                plan.pieces.append(Piece(m.id, stripe_invoice, stripe_line, amount, is_first))
                wanted -= amount
    return plan


def _own_first(
    correction: Measurement, pool: Sequence[Charged], measured: Mapping[UUID, Measurement]
) -> list[Charged]:
    """Puts its own strand's lines first, and then the largest: each takes a credit note."""
    own = {id for id, m in measured.items() if m.strand == correction.strand}
    return sorted(pool, key=lambda line: (line.stored.measurement not in own, -line.left))
