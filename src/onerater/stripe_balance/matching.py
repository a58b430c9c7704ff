"""Finding Stripe's payouts in the bank statement, whichever of the two comes first."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, find_value
from onerater.currencies.plausible import refuse_unless_worth
from onerater.errors import RefusedError
from onerater.receivables.settling import money_text
from onerater.receivables.store.bank_entries import BankEntry, Outcome, State, save_outcomes
from onerater.stripe_balance.store.stripe_payouts import Payout, load_payout

NO_PAYOUT = "It is from Stripe, and no payout of this amount is known yet."
# With this note an entry is not matched automatically again.
UNDONE = "It was matched to a payout, and that was undone."

_DAYS_LATE_MAX = 10
_DAYS_TO_RETURN_MAX = 30
_COMPANY = r"stripe,? ?(payments?|technology|inc)\b"
_SENDER = re.compile(rf"\b{_COMPANY}|^stripe(\.com)?( payout| transfer)?$", re.IGNORECASE)
_TEXT_OF_A_PAYOUT = re.compile(rf"\b{_COMPANY}|^stripe\b", re.IGNORECASE)
_STRIPE = re.compile(r"\bstripe", re.IGNORECASE)
_IGNORED_AS_A_PAYOUT = re.compile(r"(stripe|payout|stripe payout)s?\.?", re.IGNORECASE)

_FITS = f"""
    SELECT e.id AS entry, e.state, e.note, e.counterparty, e.is_reversal, e.date AS day,
           concat_ws(' ', e.text, e.end_to_end_id, e.bank_reference) AS text,
           p.id AS payout, side.amount, p.currency, p.status, p.arrival_date, p.trace_id,
           side.is_return, EXISTS (SELECT FROM bank_entries WHERE payout = p.id) AS has_other_side
    FROM stripe_payouts p,
    LATERAL (VALUES (false, p.amount, {_DAYS_LATE_MAX}), (true, -p.amount, {_DAYS_TO_RETURN_MAX}))
        AS side (is_return, amount, days),
    LATERAL (SELECT * FROM bank_entries WHERE {{which}}
                 AND date BETWEEN (p.created_at AT TIME ZONE 'UTC')::date - 1
                              AND p.arrival_date + side.days OFFSET 0) e
    WHERE p.status <> 'canceled' AND (p.status = 'failed' OR NOT side.is_return)
      AND NOT EXISTS (SELECT FROM bank_entries WHERE payout = p.id AND amount * side.amount > 0)
      AND e.state NOT IN ('matched', 'returned')
"""
_EXACT = _FITS.format(which="amount = side.amount AND currency = p.currency")
_OF_ANY_AMOUNT = _FITS.format(which="id = ANY(%s::bigint[]) AND amount * side.amount > 0")


class Fit(NamedTuple):
    """An entry of about the day of a payout, or of its return."""

    entry: int
    state: State
    note: str | None
    counterparty: str
    is_reversal: bool
    day: date
    text: str
    payout: str
    # What the entry would show if the bank had neither converted it nor taken a fee.
    amount: Decimal
    currency: str
    status: str
    arrival_date: date
    trace_id: str | None
    is_return: bool
    has_other_side: bool

    @property
    def names_payout(self) -> bool:
        text = self.text.casefold()
        return any(id.casefold() in text for id in (self.payout, self.trace_id) if id and id[8:])

    @property
    def names_stripe(self) -> bool:
        return self.names_payout or bool(_STRIPE.search(f"{self.counterparty} {self.text}"))

    @property
    def rank(self) -> tuple[bool, bool, bool, int, int, str]:
        """Puts the likeliest first. A payout that failed is often sent again, for the same sum."""
        distance = abs(self.day - self.arrival_date).days
        is_doubtful = (self.state == "ignored", not self.names_payout, self.status == "failed")
        return (*is_doubtful, distance, self.entry, self.payout)


def is_from_stripe(entry: BankEntry) -> bool:
    """Says whether Stripe itself sent the money, so that it is no customer's."""
    if entry.counterparty and not entry.text.startswith(entry.counterparty):
        return bool(_SENDER.search(entry.counterparty))
    return bool(_TEXT_OF_A_PAYOUT.search(entry.text))


def hold_for_payouts(connection: Connection, entries: Iterable[BankEntry]) -> list[BankEntry]:
    """Sets aside the money that Stripe has sent, and returns the other entries."""
    others, held = [], []
    for entry in entries:
        if (entry.amount > 0 or entry.is_reversal) and is_from_stripe(entry):
            held.append(Outcome(entry.id, "unmatched", note=NO_PAYOUT))
        else:
            others.append(entry)
    save_outcomes(connection, held)
    return others


def find_fits(connection: Connection, entries: Sequence[int]) -> list[Fit]:
    """Returns the payouts about the days of these entries, of any amount, the likeliest first."""
    fits = fetch_all(connection, Fit, _OF_ANY_AMOUNT, [list(entries)], prepare=False)
    return sorted(fits, key=lambda fit: fit.rank)


def certain_fits(connection: Connection, *, with_ignored: bool = False) -> list[Fit]:
    """Pairs payouts with the entries that are certain to show them.

    `with_ignored` takes in those that a person ignored as payouts before we knew of any.
    """
    exact = fetch_all(connection, Fit, _EXACT, prepare=False)
    fits = sorted((fit for fit in exact if _is_certain(fit, with_ignored)), key=lambda f: f.rank)
    sides = {(fit.payout, fit.is_return) for fit in fits}
    chosen: dict[tuple[str, bool], Fit] = {}
    entries: set[int] = set()
    for fit in fits:
        # A payout that failed is on the statement twice, or not at all.
        is_whole = fit.has_other_side or (fit.payout, not fit.is_return) in sides
        is_free = fit.entry not in entries and (fit.payout, fit.is_return) not in chosen
        if is_free and (is_whole or fit.status != "failed"):
            chosen[fit.payout, fit.is_return] = fit
            entries.add(fit.entry)
    return [
        fit
        for fit in chosen.values()
        if fit.status != "failed" or fit.has_other_side or (fit.payout, not fit.is_return) in chosen
    ]


def match_payouts(connection: Connection, *, with_ignored: bool = False) -> None:
    """Matches what is certain, in a ledger transaction."""
    fits = certain_fits(connection, with_ignored=with_ignored)
    save_outcomes(connection, [_matched(fit.entry, fit.payout, fit.is_return) for fit in fits])


def link_payout(
    connection: Connection, entry: BankEntry, payout_id: str, *, with_fees: bool
) -> Outcome:
    """Returns the outcome of a person's match, unless the entry cannot be that payout."""
    payout = load_payout(connection, payout_id)
    is_return = entry.amount * payout.amount < 0
    if payout.status == "canceled" or (is_return and payout.status != "failed"):
        raise RefusedError(f"Payout {payout.id} is {payout.status}, so it moved no such money.")
    difference = _difference(connection, entry, payout, with_fees)
    if other := _entry_of_payout(connection, payout.id, entry.amount):
        raise RefusedError(f"Entry {other} shows payout {payout.id} already; undo that first.")
    outcome = _matched(entry.id, payout.id, is_return)
    return outcome._replace(note=f"{outcome.note} {difference}".strip())


def _difference(connection: Connection, entry: BankEntry, payout: Payout, with_fees: bool) -> str:
    """Says what the bank did to the payout, and refuses what it cannot have done."""
    amount = payout.amount.copy_sign(entry.amount)
    if entry.currency != payout.currency:
        if with_fees:
            raise RefusedError(
                "What a bank keeps of a payout that it converts is part of the exchange "
                "difference. Match it without bank fees."
            )
        refuse_unless_worth(
            connection, (entry.amount, entry.currency), (amount, payout.currency), entry.date
        )
        return f"The bank converted its {money_text(abs(amount), payout.currency)}."
    if not (fee := amount - entry.amount):
        return ""
    fees = money_text(fee, payout.currency)
    can_be_fees = is_fee(entry.amount, amount, is_return=amount != payout.amount)
    if not (with_fees and can_be_fees):
        raise RefusedError(
            f"Payout {payout.id} is {money_text(payout.amount, payout.currency)} and the entry "
            f"{money_text(entry.amount, entry.currency)}. "
            + (
                f"If the bank kept the difference, match it with {fees} of bank fees."
                if can_be_fees
                else "No bank's fee explains that; look for another payout."
            )
        )
    return f"Bank fees: {fees}."


def is_fee(booked: Decimal, sent: Decimal, *, is_return: bool) -> bool:
    """Says whether a fee can explain the difference. With a return the bank may give it back."""
    fee = sent - booked
    return (fee > 0 or is_return) and abs(fee) <= min(abs(booked), abs(sent))


def _is_certain(fit: Fit, with_ignored: bool) -> bool:
    if fit.state == "ignored":
        return with_ignored and bool(_IGNORED_AS_A_PAYOUT.fullmatch(fit.note or ""))
    if fit.state != "unmatched" or fit.note == UNDONE:
        return False
    if fit.is_return and fit.is_reversal:
        return True
    # Any other note says that it may be a customer's.
    return fit.note in (None, NO_PAYOUT) and fit.names_stripe


def _matched(entry: int, payout: str, is_return: bool) -> Outcome:
    note = f"The return of Stripe's payout {payout}." if is_return else f"Stripe's payout {payout}."
    return Outcome(entry, "matched", note=note, payout=payout)


def _entry_of_payout(connection: Connection, payout: str, amount: Decimal) -> int | None:
    query = "SELECT id FROM bank_entries WHERE payout = %s AND amount * %s > 0"
    return find_value(connection, int, query, [payout, amount])
