"""Compares the journal's Stripe balance with the one that Stripe shows."""

from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.bulk import as_json
from onerater.core.db.rows import fetch_all
from onerater.errors import UnavailableError
from onerater.findings.store.findings import Finding
from onerater.findings.wording import command
from onerater.rating.money import from_stripe
from onerater.receivables.settling import ZERO, money_text
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.balance import read_balance
from onerater.stripe_balance.store.stripe_balance_progress import load_progress
from onerater.stripe_balance.store.stripe_transactions import stored_among
from onerater.stripe_sync.catching_up.balance import TRANSACTIONS, created_from

BALANCE_DIFFERS = "stripe_balance_differs"

_TRIES = 3
_EXPECTED = """
    SELECT currency, sum(amount) AS amount FROM (
        SELECT currency, CASE debit WHEN 'stripe_balance' THEN amount ELSE -amount END AS amount
        FROM journal WHERE 'stripe_balance' IN (debit, credit)
        UNION ALL
        SELECT currency, net FROM json_to_recordset(%s) AS t (id text, currency text, net numeric)
        WHERE NOT EXISTS (SELECT FROM stripe_transactions WHERE id = t.id)) parts
    GROUP BY 1
"""


class _Expected(NamedTuple):
    currency: str
    amount: Decimal


def compare_balance(session: Session) -> list[Finding]:
    """Returns the currencies that differ, allowing for what the next reconciliation will read."""
    if load_progress(session.connection).read_at is None:
        return []
    theirs = read_balance(session.get("/v1/balance"))
    for _ in range(_TRIES):
        ours, before = _expected(session), theirs
        theirs = read_balance(session.get("/v1/balance"))
        # If it has not moved meanwhile, the two are of the same instant.
        if theirs == before:
            return [
                _differs(currency, ours.get(currency, ZERO), theirs.get(currency, ZERO))
                for currency in sorted(ours.keys() | theirs.keys())
                if ours.get(currency, ZERO) != theirs.get(currency, ZERO)
            ]
    raise UnavailableError("Stripe's balance kept moving while it was compared; try again.")


def _expected(session: Session) -> dict[str, Decimal]:
    since = created_from(load_progress(session.connection).read_from)
    recent = []
    for page in session.pages(TRANSACTIONS, **since):
        stored = stored_among(session.connection, (each["id"] for each in page))
        recent += [
            (each["id"], each["currency"].upper(), from_stripe(each["net"], each["currency"]))
            for each in page
            if each["id"] not in stored and each.get("balance_type") in (None, "payments")
        ]
    rows = as_json({"id": id, "currency": currency, "net": net} for id, currency, net in recent)
    return dict(fetch_all(session.connection, _Expected, _EXPECTED, [rows]))


def _differs(currency: str, ours: Decimal, theirs: Decimal) -> Finding:
    return Finding(
        BALANCE_DIFFERS,
        currency,
        f"Stripe's balance is {money_text(theirs, currency)}, and the journal makes it "
        f"{money_text(ours, currency)}.",
        "Check that ONERATER_STRIPE_API_KEY is of the same account, then: "
        f"{command('reconcile --full')}",
        amount=theirs - ours,
        currency=currency,
    )
