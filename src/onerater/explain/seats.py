"""Lines for fees, whoever priced them, and one-off charges and credits."""

from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple

from onerater.audit.checks.rows import Ownership, SeatLine
from onerater.audit.checks.seat_cost import Share, amount_owed, cost_of_line, own_price, total_cost
from onerater.catalog.items import BASE, SEATS, addon_of
from onerater.core.db.rows import fetch_all
from onerater.explain.views import PriceSource
from onerater.explain.working import Setting, Working, grouped
from onerater.findings.wording import counted
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.invoices.store.invoices import load_invoices
from onerater.rating.money import EXACT, round_money

# A replacement has the lines of the credit note that was issued with it, in the same order.
_CANCELLED = """
    SELECT note.number, c.amount FROM invoices i, LATERAL (
        SELECT * FROM invoices WHERE credits = i.replaces AND id < i.id ORDER BY id DESC LIMIT 1
    ) note
    JOIN invoice_lines c ON c.invoice = note.id
    WHERE i.id = %(invoice)s AND c.position = %(position)s
"""


class _Cancelled(NamedTuple):
    number: str
    amount: Decimal


def explain_our_seats(setting: Setting, line: StoredLine) -> Working:
    history, currency = setting.history, setting.invoice.currency
    assert history is not None, "a line for seats names its subscription"
    audited = as_audited(setting, line)
    cost, shares = cost_of_line(history, setting.book, audited)
    owed = amount_owed(setting.connection, history, audited, cost)
    working = Working(
        why_ours(setting, line),
        owed,
        "the plan's price and the dates",
        _price_source(setting, line),
    )
    noun = {SEATS: "seat", BASE: "base fee"}.get(audited.item) or f"{addon_of(audited.item)} add-on"
    seats = counted(abs(int(line.quantity)), noun)
    during = setting.during(audited.period_start, audited.period_end)
    if line.kind == "subscription":
        when = "in arrears" if history.subscription.fees_in_arrears else "in advance"
        working.summary.append(f"{seats}, charged {when} {during}.")
    elif line.type == "unused_time":
        working.summary.append(f"{seats} were given back {during}, as that time was not used.")
    else:
        working.summary.append(f"After a change, {seats} are charged {during}.")
    working.summary += _adjusted(setting, line)
    # Rounded once for the line, so each share is the growth of the rounded total.
    for index, share in enumerate(shares):
        amount = total_cost(shares[: index + 1], line.quantity, currency)
        amount -= total_cost(shares[:index], line.quantity, currency)
        label = f"{'Seats' if audited.item == SEATS else 'Fee'} {setting.during(*share.used)}"
        working.steps.append(setting.step(label, amount, _calculation(setting, line, share)))
    if owed != cost:
        working.steps.append(setting.step("Already refunded by a credit note", owed - cost))
    return working


def explain_stripes_line(setting: Setting, line: StoredLine) -> Working:
    rated_by = "Stripe priced this line. We only keep a copy of it."
    if ownership := _ownership_at(setting, line, "stripe"):
        rated_by = (
            f"Stripe priced this line, as it bills the subscription "
            f"{setting.during(ownership.starts_at, ownership.ends_at)}. "
            "Our own invoices cannot charge for seats in that time."
        )
    elif line.kind == "subscription" and (ours := _ownership_at(setting, line, "onerater")):
        rated_by = (
            "Stripe priced this line, although the seats are ours to bill "
            f"{setting.during(ours.starts_at, ours.ends_at)}."
        )
    basis = "The amount is Stripe's own, so it is not recomputed here."
    if line.rater == "onerater":
        rated_by = "This line is on Stripe's invoice, and is tied to no measurement of ours."
    return Working(rated_by, None, basis, summary=_adjusted(setting, line))


def explain_one_off(setting: Setting, line: StoredLine) -> Working:
    rated_by = "A person entered this amount here. It is not part of anything that Stripe bills."
    summary = _adjusted(setting, line)
    if line.type == "credit" and setting.invoice.note:
        summary.append(f"Reason: {setting.invoice.note}")
    if line.type == "imported":
        rated_by = "An earlier billing system priced this line; it was imported."
    if line.unit_price is None:
        return Working(rated_by, None, "It has no price to recompute it from.", summary=summary)
    amount = round_money(EXACT.multiply(line.quantity, line.unit_price), setting.invoice.currency)
    calculation = f"{grouped(line.quantity)} × {setting.exact(line.unit_price)}"
    steps = [setting.step(line.description, amount, calculation)]
    return Working(rated_by, amount, "its quantity and price", summary=summary, steps=steps)


def explain_reissued(setting: Setting, line: StoredLine) -> Working:
    """Explains a reissued line, which must bill just what the credit note before it cancelled."""
    rated_by = "It was priced for the invoice that this one replaces, and is not priced again."
    cancelled = fetch_all(setting.connection, _Cancelled, _CANCELLED, line._asdict())
    steps = [setting.step(f"Cancelled by {note.number}", -note.amount) for note in cancelled]
    summary = [
        f"It was first billed as line {line.adjusts_position} of {number}, whose explanation "
        "gives its arithmetic."
        for number in _adjusted_number(setting, line)
    ]
    amount = -sum((note.amount for note in cancelled), Decimal(0))
    return Working(rated_by, amount, "the cancelled invoice", summary=summary, steps=steps)


def _price_source(setting: Setting, line: StoredLine) -> PriceSource | None:
    source, terms = setting.price_source(line), setting.history.terms if setting.history else []
    if source and any(t.id == line.term and own_price(t, line.item or SEATS) for t in terms):
        source.is_negotiated, source.text = True, "The price in this subscription's contract."
    return source


def as_audited(setting: Setting, line: StoredLine) -> SeatLine:
    assert line.subscription and line.period_start and line.period_end
    return SeatLine(
        line.subscription,
        line.invoice,
        line.position,
        line.type,
        line.kind,
        line.item or SEATS,
        line.plan,
        line.term,
        line.quantity,
        line.amount,
        line.period_start,
        line.period_end,
        line.negotiated_price,
        line.adjusts_invoice,
        line.adjusts_position,
        setting.invoice.number,
        setting.invoice.catalog_version or 0,
    )


def why_ours(setting: Setting, line: StoredLine) -> str:
    if ownership := _ownership_at(setting, line, "onerater"):
        return (
            "We priced these fees, as we bill the subscription "
            f"{setting.during(ownership.starts_at, ownership.ends_at)}. "
            "Only one system can bill it at a time, so Stripe has no claim on them."
        )
    if _ownership_at(setting, line, "elsewhere"):
        return (
            "An earlier billing system charged for this time, and we priced the change made since. "
            "Stripe was not the subscription's rater."
        )
    return "We priced these fees, although we were not the subscription's rater at that time."


def _ownership_at(setting: Setting, line: StoredLine, rater: str) -> Ownership | None:
    if setting.history is None or line.period_start is None:
        return None
    for ownership in setting.history.ownerships:
        has_ended = ownership.ends_at is not None and ownership.ends_at <= line.period_start
        if ownership.rater == rater and ownership.starts_at <= line.period_start and not has_ended:
            return ownership
    return None


def _adjusted(setting: Setting, line: StoredLine) -> list[str]:
    numbers = _adjusted_number(setting, line)
    return [f"It adjusts line {line.adjusts_position} of {number}." for number in numbers]


def _adjusted_number(setting: Setting, line: StoredLine) -> list[str]:
    ids = [line.adjusts_invoice] if line.adjusts_invoice else []
    return [invoice.number for invoice in load_invoices(setting.connection, ids)]


def _calculation(setting: Setting, line: StoredLine, share: Share) -> str:
    if share.price is None or isinstance(share.price, Decimal):
        text = f"{grouped(line.quantity)} × {setting.exact(share.price or Decimal(0))}"
    else:
        tiers = " + ".join(
            f"{grouped(step.quantity)} × {setting.exact(step.unit_price)}"
            + (f" + {setting.exact(step.flat)}" if step.flat else "")
            for step in share.price.steps(abs(line.quantity))
        )
        text = f"{'-' if line.quantity < 0 else ''}({tiers})"
    if share.used == share.whole:
        return text
    used, whole = (_duration(period.end - period.start) for period in (share.used, share.whole))
    return f"{text} × {used} / {whole}"


def _duration(length: timedelta) -> str:
    rest = length - timedelta(days=length.days)
    if not rest:
        return counted(length.days, "day")
    return f"({counted(length.days, 'day')} {rest})"
