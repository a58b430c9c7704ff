"""Matching entries without a person, which is done only where it is certain."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby

from onerater.bank.doubts import Doubts
from onerater.bank.evidence import (
    Original,
    PayingEntry,
    certain,
    find_mentions,
    find_originals,
    shown_payments,
)
from onerater.bank.mentions import Candidate
from onerater.catalog.days import load_days
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import RefusedError
from onerater.findings.store.findings import Finding, clear_finding, open_findings
from onerater.findings.wording import command
from onerater.ledger.entries import post_entries
from onerater.ledger.store.ledger_entries import is_in_force
from onerater.receivables.allocating import payment_entries
from onerater.receivables.reversing import take_back
from onerater.receivables.settling import money_text
from onerater.receivables.store.bank_entries import (
    BankEntry,
    Outcome,
    save_outcomes,
    unmatched_with_note,
)
from onerater.receivables.store.payments import (
    Payment,
    draw_payment_ids,
    load_payment,
    store_payments,
)
from onerater.stripe_balance.matching import hold_for_payouts, match_payouts

# Formats differ on which day is the booking date.
_REPEAT_DAYS = 3
_ENTRIES_PER_BATCH = 10_000
NAMES_STRIPE_INVOICE = "transfer_names_stripe_invoice"
NO_ORIGINAL = "The bank takes money back, but which payment is not certain."


def match_entries(connection: Connection, engine: Engine, entries: Sequence[BankEntry]) -> int:
    """Matches unmatched entries, in a ledger transaction. Returns how many findings it opened."""
    entries = hold_for_payouts(connection, entries)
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
    unmarked = [entry for entry in entries if entry.amount < 0 and not entry.is_reversal]
    for start in range(0, len(unmarked), _ENTRIES_PER_BATCH):
        _note_possible_returns(connection, unmarked[start : start + _ENTRIES_PER_BATCH])
    match_payouts(connection)
    return findings


def _note_possible_returns(connection: Connection, debits: list[BankEntry]) -> None:
    """Notes the debits that look like returned payments.

    CSV has no mark for a return, and among all the money out nobody would look for one.
    """
    named = list(map(certain, find_mentions(connection, debits)))
    shown = shown_payments(connection, (each.id for invoices in named for each in invoices))
    outcomes = []
    for debit, invoices in zip(debits, named, strict=True):
        paid_by = (other for invoice in invoices for other in shown.get(invoice.id, ()))
        if original := next((other for other in paid_by if other.amount == -debit.amount), None):
            note = f"It may take back entry {original.id}, which paid an invoice that it names."
            outcomes.append(Outcome(debit.id, "unmatched", note=note))
    save_outcomes(connection, outcomes)


def _reversals_that_came_first(connection: Connection, entries: list[BankEntry]) -> list[BankEntry]:
    """Finds the reversals that were imported before the payments among these entries.

    One that a person has undone has no note, and is left alone.
    """
    amounts = {entry.amount for entry in entries if entry.amount > 0}
    waiting = unmatched_with_note(connection, NO_ORIGINAL)
    return [debit for debit in waiting if -debit.amount in amounts]


def _match_receipts(connection: Connection, engine: Engine, entries: list[BankEntry]) -> int:
    ids = {entry.id for entry in entries}
    return sum(
        _match_batch(connection, engine, entries[start : start + _ENTRIES_PER_BATCH], ids)
        for start in range(0, len(entries), _ENTRIES_PER_BATCH)
    )


def _match_batch(
    connection: Connection, engine: Engine, entries: list[BankEntry], arrived_together: set[int]
) -> int:
    mentions = find_mentions(connection, entries)
    every = [invoice for each in mentions for invoice in certain(each)]
    doubts = Doubts(connection, entries, mentions)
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
            note = repeat_note(twin.id, twin.format)
            outcomes.append(Outcome(entry.id, "suspected_repeat", note=note))
        elif old := next((invoice for invoice in named if invoice.replaced_by), None):
            note = f"It names {old.number}, which was replaced by {old.replaced_by}."
            outcomes.append(Outcome(entry.id, "unmatched", note=note))
        elif doubt := doubts.about(entry, mentioned):
            outcomes.append(Outcome(entry.id, "unmatched", note=doubt))
        else:
            # Its place in the list stands in for the id, as ids are drawn all at once.
            payment = Payment(len(payments), entry.date, entry.amount, entry.currency, "bank")
            payments.append(payment)
            ledger += payment_entries(payment, named, {}, None, days)
            note = f"Names {', '.join(invoice.number for invoice in named)}."
            outcomes.append(Outcome(entry.id, "matched", payment.id, note))
    ids = dict[int | None, int](enumerate(draw_payment_ids(connection, len(payments))))
    store_payments(connection, [each._replace(id=ids[each.id]) for each in payments], engine.now())
    post_entries(connection, engine, [each._replace(payment=ids[each.payment]) for each in ledger])
    save_outcomes(connection, [each._replace(payment=ids.get(each.payment)) for each in outcomes])
    open_findings(connection, engine.now(), findings)
    return len(findings)


def repeat_note(twin: int, twin_format: str) -> str:
    return f"Entry {twin}, from an earlier {twin_format} file, may be the same booking."


def cancelling_note(other: int) -> str:
    return f"It and entry {other} cancel out."


def close_entry(connection: Connection, engine: Engine, outcome: Outcome) -> None:
    """Saves an outcome that leaves nothing for a person to do."""
    save_outcomes(connection, [outcome])
    clear_finding(connection, engine.now(), NAMES_STRIPE_INVOICE, str(outcome.entry))


def reverse_payment(
    connection: Connection, engine: Engine, entry: BankEntry, payment: Payment
) -> Outcome:
    """Takes the payment back as of the entry's day, unless a person has done so already."""
    if not is_in_force(connection, payment.id):
        return Outcome(entry.id, "matched", payment.id, only_shows=True)
    take_back(connection, engine, payment, entry.date)
    return Outcome(entry.id, "matched", payment.id)


def _twin(
    entry: BankEntry, named: list[Candidate], shown: dict[int, list[PayingEntry]]
) -> PayingEntry | None:
    """Finds the entry that this repeats under another account's name, or with its date turned."""
    for other in (other for invoice in named for other in shown.get(invoice.id, ())):
        if other.amount != entry.amount:
            continue
        day, other_day = entry.date, other.date
        is_same_source = (other.format, other.account) == (entry.format, entry.account)
        if abs(other_day - day).days <= _REPEAT_DAYS and not is_same_source:
            return other
        is_turned = day != other_day and sorted(_numbers(day)) == sorted(_numbers(other_day))
        if is_turned and "csv" in (entry.format, other.format):
            return other
    return None


def _numbers(day: date) -> tuple[int, int, int]:
    return day.day, day.month, day.year % 100


def _stripe_finding(entry: BankEntry, invoice: Candidate) -> Finding:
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


def _match_reversals(connection: Connection, engine: Engine, debits: list[BankEntry]) -> None:
    for debit, mentions in zip(debits, find_mentions(connection, debits), strict=True):
        original = _certain_original(find_originals(connection, debit, certain(mentions)))
        if original is None:
            save_outcomes(connection, [Outcome(debit.id, "unmatched", note=NO_ORIGINAL)])
        elif original.payment is None:
            for one, other in ((debit.id, original.id), (original.id, debit.id)):
                note = cancelling_note(other)
                close_entry(connection, engine, Outcome(one, "ignored", note=note))
        else:
            try:
                with connection.transaction():
                    payment = load_payment(connection, original.payment)
                    outcome = reverse_payment(connection, engine, debit, payment)
                outcome = outcome._replace(note=f"Reverses entry {original.id}.")
            except RefusedError as error:
                outcome = Outcome(debit.id, "unmatched", note=str(error))
            save_outcomes(connection, [outcome])


def _certain_original(candidates: list[Original]) -> Original | None:
    if not candidates or not candidates[0].shared:
        return None
    best = candidates[0]
    rivals = [other for other in candidates[1:] if other.shared == best.shared]
    # One that waits with a note may be on the books already, under another entry or by hand.
    if best.payment is None and best.note:
        return None
    # Between twins that paid the same invoice it makes no difference which one is taken back.
    return None if rivals and not best.same_invoice else best
