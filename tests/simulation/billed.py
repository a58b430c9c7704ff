"""What was really billed, read from our own invoices and from the simulator's."""

from collections import Counter
from typing import NamedTuple

from tests.simulation.accounts import from_seconds
from tests.simulation.catalogs import ADD_ON_PRICE, OTHER_PRICES, cents_of
from tests.simulation.model.fees import DISCOUNT, Fee
from tests.simulation.model.subscription import Key

_STAGES = {"usage_discount": "discount", "shortfall": "shortfall", "prepaid_draw": "prepaid"}
POOL, PURCHASES = "all usage", "purchases of credit"


class Line(NamedTuple):
    key: Key
    cents: int
    invoice: str
    # Our line's position, or the id of Stripe's.
    place: int | str
    issuer: str
    # Of a line of ours: its type and tax rate, and its document's time and tax.
    row: tuple | None = None


def listed(world, path, **parameters):
    page = world.sim.request("GET", path, limit=100, **parameters)
    yield from page["data"]
    if page["has_more"]:
        yield from listed(world, path, **parameters | {"starting_after": page["data"][-1]["id"]})


def stripe_usage_keys(world):
    """By line id. The customer and the period are the line's own; only the meter is the tag's."""
    tags = {item["id"]: item["metadata"] for item in listed(world, "/v1/invoiceitems")}
    names, keys = {a.stripe_customer: a.name for a in world.accounts.values()}, {}
    for invoice in world.stripe_invoices():
        for line in invoice["lines"]["data"]:
            item = (line["parent"]["invoice_item_details"] or {}).get("invoice_item")
            tag = tags.get(item) or line["metadata"]
            if meter := tag.get("onerater_meter") or tag.get("onerater_stage"):
                period = (from_seconds(line["period"][edge]) for edge in ("start", "end"))
                keys[line["id"]] = Key(names[invoice["customer"]], meter, *period)
    return keys


def billed_lines(world):
    lines = [*_our_lines(world), *_stripes_lines(world)]
    return [line._replace(key=as_billed(world, line.key)) for line in lines]


def as_billed(world, key):
    """Stripe's lines are net of one another, so only a period's sum can be compared."""
    if not (world.has_terms and key.end):
        return key
    key = to_periods_end(world, key)
    pool = key._replace(item=POOL)
    is_pooled = world.accounts[key.subscription].stripe_customer or pool in world.credited_pools
    return pool if is_pooled else key


def to_periods_end(world, key):
    """An early invoice names the instant that it counted to."""
    account = world.accounts[key.subscription]
    if key.end and not account.is_invoiced_early:
        return key
    return key._replace(end=world.model.period_at(account.owes, key.start, of_usage=True).end)


def totals_of(lines):
    totals = Counter()
    for line in lines:
        totals[line.key] += line.cents
    return totals


def _our_lines(world):
    # A credited or reissued line counts towards the line as it was first billed.
    for row in world.books.sql(
        """
        SELECT i.number, i.subscription, i.currency, i.issued_at, i.tax, l.position, l.amount,
               l.type, l.tax_percent, i.customer, s.type AS first_type, s.item, s.meter,
               s.period_start, s.period_end
        FROM invoices i JOIN invoice_lines l ON l.invoice = i.id
        JOIN invoice_lines s ON (s.invoice, s.position) = (
            CASE WHEN l.type IN ('credit', 'reissued') THEN l.adjusts_invoice ELSE l.invoice END,
            CASE WHEN l.type IN ('credit', 'reissued') THEN l.adjusts_position ELSE l.position END)
        WHERE i.issuer = 'onerater' ORDER BY i.id, l.position
        """
    ):
        key = Key(row.subscription, "charges")
        if row.first_type == "prepaid_purchase":
            key = Key(row.customer, f"{PURCHASES} in {row.currency}")
        elif item := row.meter or _STAGES.get(row.first_type):
            key = Key(row.subscription, item, row.period_start, row.period_end)
        elif row.period_start:
            owes = world.model.subscriptions[row.subscription]
            period = world.model.period_at(owes, row.period_start, of_usage=False)
            key = Key(row.subscription, f"{row.item.removeprefix('addon:')} by us", period.start)
        yield Line(key, cents_of(row.amount, row.currency), row.number, row.position, "us", row)


def _stripes_lines(world):
    keys, names = (
        stripe_usage_keys(world),
        {a.stripe_customer: a.name for a in world.accounts.values()},
    )
    never_resumed = {id for a in world.accounts.values() for id in a.resumptions.values()}
    for invoice in world.stripe_invoices():
        took_effect = invoice["id"] not in never_resumed
        for line in invoice["lines"]["data"]:
            key = keys.get(line["id"]) if invoice["status"] not in ("draft", "void") else None
            # Seats on an invoice that a person voids or revises were still charged once.
            if is_for_seats(line) and not invoice["from_invoice"] and took_effect:
                start = from_seconds(line["period"]["start"])
                key = Key(names[invoice["customer"]], "seats by stripe", start)
            if purchase_of(world, invoice) and invoice["status"] not in (
                "draft",
                "void",
            ):
                key = Key(
                    names[invoice["customer"]], f"{PURCHASES} in {invoice['currency'].upper()}"
                )
            if key:
                yield Line(key, line["amount"], invoice["id"], line["id"], "stripe")
    for note in listed(world, "/v1/credit_notes"):
        for line in note["lines"]["data"]:
            if key := keys.get(line["invoice_line_item"]):
                yield Line(key, -line["amount"], note["id"], line["id"], "stripe")


def purchase_of(world, invoice):
    """The grant whose price it bills, if any."""
    if revised := invoice["from_invoice"]:
        return purchase_of(world, world.sim.invoice(revised["invoice"]))
    return invoice["metadata"].get("onerater_grant")


def stripes_fees(world, account):
    """With their coupons, and net of tax. They are Stripe's to work out."""
    known = (ADD_ON_PRICE, *(f"price_{name}" for name in world.model.catalogs[0][1]))
    fees = []
    for invoice in world.stripe_invoices():
        is_final = invoice["status"] not in ("draft", "void")
        for line in invoice["lines"]["data"] if is_final else ():
            price = ((line["pricing"] or {}).get("price_details") or {}).get("price", "")
            is_fee = price in known or price.startswith("onerater-")
            if is_fee and invoice["customer"] == account.stripe_customer:
                off = sum(discount["amount"] for discount in line["discount_amounts"])
                period = [from_seconds(line["period"][edge]) for edge in ("start", "end")]
                tax = sum(t["amount"] for t in line["taxes"] if t["tax_behavior"] == "inclusive")
                fees += [Fee(price, *period, line["amount"] - tax), Fee(DISCOUNT, *period, -off)]
    return fees


def is_for_seats(line):
    """Prorations that people cause in Stripe are invoice items, and are Stripe's own affair."""
    details = line["parent"]["subscription_item_details"]
    return (
        bool(details)
        and not details["invoice_item"]
        and line["pricing"]["price_details"]["price"] not in OTHER_PRICES
    )
