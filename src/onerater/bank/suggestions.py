"""Ranked guesses, with reasons, at what an entry that needs a person is for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import accumulate, combinations
from typing import Literal

from pydantic import BaseModel, Field

from onerater.bank.doubts import MANUAL_PAYMENT_DAYS, recorded_by_hand
from onerater.bank.evidence import (
    CANDIDATE,
    HandPayment,
    certain,
    find_mentions,
    find_originals,
    payer_text,
    unlinked_payments,
)
from onerater.bank.matching import Match
from onerater.bank.mentions import Candidate, Mention, Strength
from onerater.bank.payers import Clue, Likeness, find_payers
from onerater.bank.payout_guesses import FEES_SHARE_MAX, payout_clues
from onerater.core.db.bulk import as_json, text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all, fetch_column
from onerater.core.engine import Engine
from onerater.currencies.rates import Rates
from onerater.rating.money import format_money
from onerater.receivables.allocating import Share
from onerater.receivables.converting import is_within_spread
from onerater.receivables.settling import ZERO, money_text
from onerater.receivables.store.bank_entries import (
    BankEntry,
    load_entry,
    waiting_among,
)
from onerater.stripe_balance.matching import Fit, find_fits, is_from_stripe

SUGGESTIONS_MAX = 5
_SCORE_MIN = 15
_INVOICES_PER_CUSTOMER_MAX = 24
_COMBINED_MAX = 3
# A shortfall of up to this share looks like a bank's fee or a cash discount.
_NEAR_SHARE = Decimal("0.03")
_MENTIONS = {
    Strength.CERTAIN: (70, "the text names {}"),
    Strength.DOUBTFUL: (35, "the text seems to name {}"),
    Strength.FAINT: (14, "the text has the digits of {}"),
}

Kind = Literal["invoices", "credit", "link", "reversal", "refund", "payout"]


class SuggestedInvoice(BaseModel):
    number: str
    unpaid: str
    currency: str


class Suggestion(BaseModel):
    kind: Kind
    score: int = Field(description="Higher is likelier; it is not a probability.")
    reasons: list[str]
    customer: str | None
    invoices: list[SuggestedInvoice]
    match: Match = Field(description="Accept the suggestion by matching the entry with this.")
    with_bank_fees: Match | None = Field(
        default=None, description="If it is a little short: the same, with the rest as bank fees."
    )


@dataclass
class _Known:
    """What was looked up for a whole page of entries."""

    open_by_customer: dict[str, list[Candidate]]
    open_by_amount: dict[tuple[Decimal, str], list[Candidate]]
    by_hand: dict[str, list[HandPayment]]


def suggest(engine: Engine, entry_id: int) -> list[Suggestion]:
    """Returns the entry's suggestions, the likeliest first; none if it is matched or ignored."""
    with engine.db.connection() as connection:
        load_entry(connection, entry_id)
    return suggest_for_each(engine, [entry_id])[entry_id]


def suggest_for_each(engine: Engine, entry_ids: Sequence[int]) -> dict[int, list[Suggestion]]:
    suggestions: dict[int, list[Suggestion]] = {entry_id: [] for entry_id in entry_ids}
    with engine.db.connection() as connection:
        entries = waiting_among(connection, entry_ids)
        mentions, payers = find_mentions(connection, entries), find_payers(connection, entries)
        known = _look_up(connection, entries, mentions, payers)
        rates, fits = Rates(connection), find_fits(connection, entry_ids)
        for entry, mentioned, clues in zip(entries, mentions, payers, strict=True):
            found = list(_links(entry, mentioned, clues, known))
            if entry.amount > 0:
                found += _for_money_in(entry, mentioned, clues, known)
                found += _in_other_currencies(entry, mentioned, clues, known, rates)
            else:
                found += _for_money_out(connection, entry, mentioned, clues)
            payouts = list(_payouts(entry, fits, rates))
            found = payouts if is_from_stripe(entry) else payouts + found
            found.sort(key=lambda suggestion: -suggestion.score)
            likely = [suggestion for suggestion in found if suggestion.score >= _SCORE_MIN]
            suggestions[entry.id] = likely[:SUGGESTIONS_MAX]
    return suggestions


def _look_up(
    connection: Connection,
    entries: list[BankEntry],
    mentions: list[list[Mention]],
    payers: list[dict[str, list[Clue]]],
) -> _Known:
    customers = {customer for clues in payers for customer in clues} | {
        mention.invoice.customer
        for each in mentions
        for mention in each
        if mention.strength > Strength.FAINT
    }
    amounts = {(entry.amount, entry.currency) for entry in entries}
    by_customer, by_amount = defaultdict(list), defaultdict(list)
    for row in fetch_all(
        connection,
        Candidate,
        f"""
        SELECT {CANDIDATE} FROM unnest(%s::text[]) AS wanted, LATERAL (
            SELECT * FROM (SELECT * FROM invoices WHERE customer = wanted OFFSET 0) own
            WHERE issuer = 'onerater' AND status IN ('open', 'uncollectible')
            ORDER BY status, id LIMIT %s) i
        """,
        [text_array(customers), _INVOICES_PER_CUSTOMER_MAX],
    ):
        by_customer[row.customer].append(row)
    for row in fetch_all(
        connection,
        Candidate,
        f"""
        SELECT {CANDIDATE} FROM json_to_recordset(%s) AS w (amount numeric, currency text),
        LATERAL (
            SELECT * FROM (
                SELECT * FROM invoices WHERE amount_due = w.amount AND amount_due <> 0
                    AND currency = w.currency AND issuer = 'onerater' OFFSET 0) equal
            LIMIT %s) i
        """,
        [as_json({"amount": a, "currency": c} for a, c in amounts), SUGGESTIONS_MAX + 1],
    ):
        by_amount[row.due, row.currency].append(row)
    same_amount = fetch_column(
        connection,
        str,
        "SELECT e.customer FROM payments p JOIN ledger_entries e ON e.payment = p.id"
        " WHERE p.source = 'manual' AND p.amount = ANY(%s::numeric[])",
        [[amount for amount, _ in amounts]],
    )
    by_hand = unlinked_payments(connection, customers | set(same_amount))
    return _Known(by_customer, by_amount, by_hand)


def _links(
    entry: BankEntry, mentions: list[Mention], payers: dict[str, list[Clue]], known: _Known
) -> Iterator[Suggestion]:
    """Suggests links to the payments recorded by hand that the entry may show."""
    for customer, payments in known.by_hand.items():
        for payment in payments:
            if (payment.amount, payment.currency) != (entry.amount, entry.currency):
                continue
            clues = [_mention_clue(m) for m in mentions if m.invoice.customer == customer]
            clues += payers.get(customer, [])
            if clues or abs(payment.date - entry.date).days <= MANUAL_PAYMENT_DAYS:
                reason = (
                    f"payment {payment.id} of this amount was recorded by hand ({payment.date})"
                )
                clues.insert(0, Clue(45, reason))
                yield _suggestion("link", clues, customer, Match(payment=payment.id))


def _for_money_in(
    entry: BankEntry, mentions: list[Mention], payers: dict[str, list[Clue]], known: _Known
) -> Iterator[Suggestion]:
    mentioned = {mention.invoice.id: mention for mention in mentions}
    same_amount = known.open_by_amount.get((entry.amount, entry.currency), [])
    customers = {*payers, *(m.invoice.customer for m in mentions if m.strength > Strength.FAINT)}
    owed = {name: _payable(entry, known.open_by_customer.get(name, [])) for name in customers}
    named = _payable(entry, [m.invoice for m in mentions if m.strength > Strength.FAINT])
    singles = _payable(entry, [mention.invoice for mention in mentions])
    # An amount that many invoices share says nothing by itself.
    singles += same_amount if len(same_amount) <= SUGGESTIONS_MAX else []
    singles += [invoice for name in sorted(owed) for invoice in owed[name]]
    groups = [[invoice] for invoice in singles] + ([named] if named else [])
    # "Invoice 1047 and 1042" names neither in full, but their sum bears it out.
    listed = defaultdict(list)
    for invoice in _payable(entry, [mention.invoice for mention in mentions]):
        listed[invoice.customer].append(invoice)
    for invoices in listed.values():
        groups += _adding_up(invoices[:_INVOICES_PER_CUSTOMER_MAX], entry.amount)
    groups += [group for name in sorted(owed) for group in _adding_up(owed[name], entry.amount)]
    text = payer_text(entry)
    for group in {frozenset(each.id for each in group): group for group in groups}.values():
        customer = group[0].customer
        clues = [_mention_clue(mentioned[each.id]) for each in group if each.id in mentioned]
        if not clues and len(group) == 1 and text.has_digits_near(group[0].number):
            clues.append(Clue(14, f"a number in the text is one slip from {group[0].number}"))
        clues += [*payers.get(customer, []), *_amount_clues(entry, group)]
        if len(clues) > 1 or group[0] in named or group[0] in same_amount or customer in payers:
            clues += _other_payer(customer, payers)
            if by_hand := recorded_by_hand(entry, group, [customer], known.by_hand):
                clues.append(Clue(0, f"only if it is not payment {by_hand.id}, recorded by hand"))
            shares = [Share(invoice=each.number) for each in group]
            match = Match(invoices=shares, customer=customer, is_separate=bool(by_hand))
            suggestion = _suggestion("invoices", clues, customer, match, group)
            suggestion.with_bank_fees = _with_bank_fees(match, group, entry.amount)
            yield suggestion
    for customer in sorted(customers):
        # Credit in this currency would never pay what is open in another.
        owes = any(each.unpaid for each in known.open_by_customer.get(customer, []))
        if not owes and not recorded_by_hand(entry, [], [customer], known.by_hand):
            clues = [_mention_clue(m) for m in mentions if m.invoice.customer == customer][:1]
            clues += [*payers.get(customer, []), Clue(-10, f"{customer} has nothing open to pay")]
            yield _suggestion("credit", clues, customer, Match(customer=customer))


def _in_other_currencies(
    entry: BankEntry,
    mentions: list[Mention],
    payers: dict[str, list[Clue]],
    known: _Known,
    rates: Rates,
) -> Iterator[Suggestion]:
    """Suggests invoices in another currency that it names, or is worth at its day's rate."""
    mentioned = {mention.invoice.id: mention for mention in mentions}
    named = [mention.invoice for mention in mentions if mention.strength > Strength.FAINT]
    owed = [invoice for name in sorted(payers) for invoice in known.open_by_customer.get(name, [])]
    groups = [named, *([invoice] for invoice in named + owed)] if named or owed else []
    for group in {
        frozenset(each.id for each in group): group for group in groups if group
    }.values():
        customer, currency = group[0].customer, group[0].currency
        is_payable = all(
            (i.issuer, i.currency) == ("onerater", currency) and i.unpaid for i in group
        )
        if currency == entry.currency or not is_payable:
            continue
        rate, unpaid = (
            rates.find(entry.currency, currency, entry.date),
            sum((i.unpaid for i in group), ZERO),
        )
        if not (rate and (worth := rate.convert(entry.amount, currency))):
            continue
        is_near = is_within_spread(worth, unpaid)
        if not (is_near or group == named):
            continue
        if not recorded_by_hand(entry, group, [customer], known.by_hand):
            clues = [_mention_clue(mentioned[each.id]) for each in group if each.id in mentioned]
            clues += [*payers.get(customer, []), *_other_payer(customer, payers)]
            clues.append(Clue(12 * is_near, f"at {rate} it is worth {money_text(worth, currency)}"))
            match = Match(
                invoices=[Share(invoice=each.number) for each in group],
                customer=customer,
                settles=unpaid if is_near else worth,
            )
            suggestion = _suggestion("invoices", clues, customer, match, group)
            if not is_near:
                suggestion.with_bank_fees = _with_bank_fees(match, group, worth)
            yield suggestion


def _with_bank_fees(match: Match, group: list[Candidate], amount: Decimal) -> Match | None:
    short = sum(each.unpaid for each in group) - amount
    if 0 < short <= group[-1].due and short <= group[-1].unpaid * FEES_SHARE_MAX:
        return match.model_copy(update={"bank_fees": True})
    return None


def _for_money_out(
    connection: Connection, entry: BankEntry, mentions: list[Mention], payers: dict[str, list[Clue]]
) -> Iterator[Suggestion]:
    for original in find_originals(connection, entry, certain(mentions)):
        if original.payment and (original.shared or entry.is_reversal):
            clues = [Clue(20, f"entry {original.id} brought this amount on {original.date}")]
            clues += [Clue(25, f"both have {likeness}") for likeness in original.shared]
            yield _suggestion("reversal", clues, None, Match(payment=original.payment))
    for customer in fetch_column(
        connection,
        str,
        "SELECT customer FROM customer_credits WHERE customer = ANY(%s::text[])"
        " AND currency = %s AND holder = 'onerater' AND balance >= %s",
        [text_array(payers), entry.currency, -entry.amount],
    ):
        clues = [*payers[customer], Clue(5, f"{customer} has that much credit")]
        yield _suggestion("refund", clues, customer, Match(customer=customer))


def _payouts(entry: BankEntry, fits: list[Fit], rates: Rates) -> Iterator[Suggestion]:
    for fit in fits:
        if fit.entry == entry.id and (clues := payout_clues(entry, fit, rates)):
            is_cut = fit.currency == entry.currency and fit.amount != entry.amount
            yield _suggestion("payout", clues, None, Match(payout=fit.payout, bank_fees=is_cut))


def _payable(entry: BankEntry, invoices: list[Candidate]) -> list[Candidate]:
    return [
        invoice
        for invoice in invoices
        if invoice.issuer == "onerater" and invoice.currency == entry.currency and invoice.unpaid
    ]


def _adding_up(invoices: list[Candidate], amount: Decimal) -> list[list[Candidate]]:
    """Returns the oldest invoices if they add up to the amount, or else any few that do."""
    for count, total in enumerate(accumulate(invoice.unpaid for invoice in invoices), 1):
        if total == amount:
            return [invoices[:count]]
    smaller = [invoice for invoice in invoices if invoice.unpaid < amount]
    for count in range(2, _COMBINED_MAX + 1):
        for group in combinations(smaller, count):
            if sum(invoice.unpaid for invoice in group) == amount:
                return [list(group)]
    return []


def _mention_clue(mention: Mention) -> Clue:
    weight, reason = _MENTIONS[mention.strength]
    return Clue(weight, reason.format(mention.invoice.number))


def _other_payer(customer: str, payers: dict[str, list[Clue]]) -> list[Clue]:
    likeness = {name: max(clue.likeness for clue in clues) for name, clues in payers.items()}
    rivals = [name for name in likeness if likeness[name] > likeness.get(customer, Likeness.NONE)]
    return [Clue(-15, f"but it seems to be from {min(rivals)}")] if rivals else []


def _amount_clues(entry: BankEntry, group: list[Candidate]) -> list[Clue]:
    unpaid = sum(invoice.unpaid for invoice in group)
    if unpaid == entry.amount:
        many = f"the amount is the sum of {len(group)} open invoices"
        return [Clue(30, "the amount is what is unpaid") if len(group) == 1 else Clue(28, many)]
    if 0 < unpaid - entry.amount <= unpaid * _NEAR_SHARE:
        return [
            Clue(12, f"the amount is {format_money(unpaid - entry.amount, entry.currency)} short")
        ]
    return []


def _suggestion(
    kind: Kind,
    clues: list[Clue],
    customer: str | None,
    match: Match,
    invoices: Sequence[Candidate] = (),
) -> Suggestion:
    return Suggestion(
        kind=kind,
        score=sum(clue.weight for clue in clues),
        reasons=[clue.reason for clue in clues],
        customer=customer,
        invoices=[
            SuggestedInvoice(
                number=each.number,
                unpaid=format_money(each.unpaid, each.currency),
                currency=each.currency,
            )
            for each in invoices
        ],
        match=match,
    )
