"""Matching entries without a person, which is done only where it is certain."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from onerater.bank.evidence import (
    certain,
    find_mentions,
    find_originals,
    shown_payments,
    unlinked_payments,
)
from onerater.bank.mentions import Candidate, Mention, Strength
from onerater.bank.states import NAMES_STRIPE_INVOICE, Outcome, close_entry, save_outcomes
from onerater.days import load_days
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.findings.store import Finding, open_findings
from onerater.findings.wording import command
from onerater.receivables.allocating import (
    Payment,
    draw_payment_ids,
    load_payment,
    payment_entries,
    store_payments,
)
from onerater.receivables.ledger import post_entries
from onerater.receivables.reversing import take_back
from onerater.receivables.settling import money_text

# How far apart a payment recorded by hand and its booking may be, and still be one.
MANUAL_PAYMENT_DAYS = 21
# Formats differ on which day is the booking date.
_REPEAT_DAYS = 3
_RECEIPTS_PER_BATCH = 10_000
_NO_ORIGINAL = "The bank takes money back, but which payment is not certain."


def match_entries(connection: Connection, engine: Engine, entries: Sequence[Any]) -> int:
    """Takes unmatched rows in a ledger transaction, and returns how many findings it opened."""
    relevant = [entry for entry in entries if entry.amount > 0 or entry.is_reversal]
    relevant += _reversals_that_came_first(connection, relevant)
    # In order of time, so that a payment that follows a reversal finds its invoice open again.
    relevant.sort(key=lambda entry: (entry.date, entry.amount < 0, entry.id))
    findings = 0
    for is_money_in, run in groupby(relevant, key=lambda entry: entry.amount > 0):
        if is_money_in:
            findings += _match_receipts(connection, engine, list(run))
        else:
            _match_reversals(connection, engine, list(run))
    return findings


def _reversals_that_came_first(connection: Connection, entries: list[Any]) -> list[Any]:
    """Statements are imported in any order. One that a person has undone has no note, and stays."""
    amounts = {entry.amount for entry in entries if entry.amount > 0}
    waiting = connection.execute(
        "SELECT * FROM bank_entries WHERE state = 'unmatched' AND note = %s", [_NO_ORIGINAL]
    )
    return [debit for debit in waiting if -debit.amount in amounts]


def _match_receipts(connection: Connection, engine: Engine, entries: list[Any]) -> int:
    ids = {entry.id for entry in entries}
    return sum(
        _match_batch(connection, engine, entries[start : start + _RECEIPTS_PER_BATCH], ids)
        for start in range(0, len(entries), _RECEIPTS_PER_BATCH)
    )


def _match_batch(
    connection: Connection, engine: Engine, entries: list[Any], arrived_together: set[int]
) -> int:
    mentions = find_mentions(connection, entries)
    every = [invoice for each in mentions for invoice in certain(each)]
    by_hand = unlinked_payments(connection, (invoice.customer for invoice in every))
    shown = {
        invoice: [other for other in others if other.id not in arrived_together]
        for invoice, others in shown_payments(connection, (each.id for each in every)).items()
    }
    payments: list[Payment] = []
    ledger, outcomes, findings = [], [], []
    days = load_days(connection)
    for entry, mentioned in zip(entries, mentions, strict=True):
        if not (named := certain(mentioned)):
            continue
        if stripes := [invoice for invoice in named if invoice.issuer == "stripe"]:
            findings.append(_stripe_finding(entry, stripes[0]))
            outcomes.append(Outcome(entry.id, "unmatched", note=findings[-1].cause))
        elif twin := _twin(entry, named, shown):
            outcomes.append(Outcome(entry.id, "suspected_repeat", note=repeat_note(twin)))
        elif doubt := _doubt(entry, mentioned) or _recorded_by_hand(entry, named, by_hand):
            outcomes.append(Outcome(entry.id, "unmatched", note=doubt))
        else:
            # Its place in the list stands in for the id, as ids are drawn all at once.
            payment = Payment(len(payments), entry.date, entry.amount, entry.currency, "bank")
            payments.append(payment)
            ledger += payment_entries(payment, named, {}, None, days)
            note = f"Names {', '.join(invoice.number for invoice in named)}."
            outcomes.append(Outcome(entry.id, "matched", payment.id, note))
    ids = dict[int | None, int](enumerate(draw_payment_ids(connection, len(payments))))
    store_payments(connection, engine, [each._replace(id=ids[each.id]) for each in payments])
    post_entries(connection, engine, [each._replace(payment=ids[each.payment]) for each in ledger])
    save_outcomes(connection, [each._replace(payment=ids.get(each.payment)) for each in outcomes])
    open_findings(connection, engine.now(), findings)
    return len(findings)


def repeat_note(twin: Any) -> str:
    return f"Entry {twin.id}, from an earlier {twin.format} file, may be the same booking."


def _twin(entry: Any, named: list[Candidate], shown: dict[int, list[Any]]) -> Any:
    """Two formats may spell one account differently, which hides a repeat from its identity."""
    for other in (other for invoice in named for other in shown.get(invoice.id, ())):
        is_alike = (
            other.amount == entry.amount and abs(other.date - entry.date).days <= _REPEAT_DAYS
        )
        is_same_source = (other.format, other.account) == (entry.format, entry.account)
        if is_alike and not is_same_source:
            return other
    return None


def _doubt(entry: Any, mentions: list[Mention]) -> str | None:
    named = certain(mentions)
    unpaid = sum(invoice.unpaid for invoice in named)
    if entry.is_reversal:
        return "The bank marks it as money of ours coming back."
    if other := next((each for each in named if each.currency != entry.currency), None):
        return f"It names {other.number}, which is in {other.currency}."
    if entry.amount == unpaid:
        return None
    if unsure := next((each for each in mentions if each.strength == Strength.DOUBTFUL), None):
        return f"It may also be for {unsure.invoice.number}."
    if len({invoice.customer for invoice in named}) > 1:
        return "It names invoices of several customers, and is not their sum."
    if entry.amount < unpaid and sum(invoice.unpaid > 0 for invoice in named) > 1:
        return "It names several invoices, and is too little for all of them."
    return None


def _recorded_by_hand(
    entry: Any, named: list[Candidate], by_hand: dict[str, list[Any]]
) -> str | None:
    overpays = entry.amount > sum(invoice.unpaid for invoice in named)
    for invoice in named:
        for payment in by_hand.get(invoice.customer, ()):
            is_same = (payment.amount, payment.currency) == (entry.amount, entry.currency)
            is_recent = abs(payment.date - entry.date).days <= MANUAL_PAYMENT_DAYS
            if (is_same or overpays) if invoice.id in payment.invoices else (is_same and is_recent):
                return f"It may be payment {payment.id}, which was recorded by hand."
    return None


def _stripe_finding(entry: Any, invoice: Candidate) -> Finding:
    return Finding(
        NAMES_STRIPE_INVOICE,
        str(entry.id),
        f"A transfer of {money_text(entry.amount, entry.currency)} on {entry.date} names Stripe's "
        f"invoice {invoice.number}, for which the card may be charged as well.",
        "If the invoice is unpaid, mark it as paid out of band in Stripe, then: "
        f"`{command('bank ignore', str(entry.id))}`. Otherwise send the money back, or keep it as "
        f"credit: {command('bank match', str(entry.id), customer=invoice.customer)}",
        customer=invoice.customer,
        amount=entry.amount,
        currency=entry.currency,
    )


def _match_reversals(connection: Connection, engine: Engine, debits: list[Any]) -> None:
    for debit, mentions in zip(debits, find_mentions(connection, debits), strict=True):
        original = _certain_original(find_originals(connection, debit, certain(mentions)))
        if original is None:
            save_outcomes(connection, [Outcome(debit.id, "unmatched", note=_NO_ORIGINAL)])
        elif original.payment is None:
            for one, other in ((debit, original), (original, debit)):
                note = f"It and entry {other.id} cancel out."
                close_entry(connection, engine, Outcome(one.id, "ignored", note=note))
        else:
            try:
                with connection.transaction():
                    payment = load_payment(connection, original.payment)
                    take_back(connection, engine, payment, debit.date)
                outcome = Outcome(debit.id, "matched", payment.id, f"Reverses entry {original.id}.")
            except RefusedError as error:
                outcome = Outcome(debit.id, "unmatched", note=str(error))
            save_outcomes(connection, [outcome])


def _certain_original(candidates: list[tuple[Any, list[str]]]) -> Any:
    if not candidates or not candidates[0][1]:
        return None
    best, shared = candidates[0]
    rivals = [row for row, likeness in candidates[1:] if likeness == shared]
    # One that waits with a note may be on the books already, under another entry or by hand.
    if best.payment is None and best.note:
        return None
    # Between twins that paid the same invoice it makes no difference which one is taken back.
    return None if rivals and not best.same_invoice else best
