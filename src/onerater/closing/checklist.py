"""What should be settled before days are closed, and whether it stops the closing."""

from collections.abc import Collection
from datetime import date, datetime, timedelta
from typing import NamedTuple

from onerater.catalog.days import load_days
from onerater.closing.views import ChecklistItem, ItemName, State
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_one
from onerater.core.engine import Engine
from onerater.currencies.missing import view_missing_rates
from onerater.currencies.rates import accounting_currency
from onerater.exports.missing import find_missing_accounts
from onerater.findings.listing import read_findings
from onerater.findings.store.findings import FindingFilter
from onerater.findings.wording import command, counted
from onerater.journal.store.closings import closed_through
from onerater.pauses.current import current_pauses
from onerater.stripe.store import stripe_progress
from onerater.subscriptions.store.subscriptions.due import GUARD

# A period that ends with the last closed day is invoiced on the next, so that invoice is not due.
_WAITING = f"""
    SELECT (SELECT count(*) FROM bank_entries
            WHERE state IN ('unmatched', 'suspected_repeat') AND date <= %(through)s) AS unmatched,
           (SELECT count(*) FROM parked_events WHERE time < %(end)s) AS parked,
           (SELECT count(*) FROM event_inbox WHERE rejection IS NOT NULL) AS rejected,
           (SELECT count(*) FROM (
                SELECT subscription FROM usage_periods WHERE NOT is_rated AND period_start < %(end)s
                UNION
                SELECT id FROM subscriptions WHERE blocked_reason IS NOT NULL
                  AND usage_from < %(end)s) s) AS unpriced,
           (SELECT count(*) FROM subscriptions WHERE status IN ('trialing', 'active')
              AND current_period_end < %(end)s AND {GUARD}) AS due,
           (SELECT count(*) FROM stripe_webhooks WHERE state = 'failed') AS failed_webhooks,
           EXISTS (SELECT FROM stripe_subscriptions WHERE role = 'holder') AS is_stripe_used
"""


class _Waiting(NamedTuple):
    unmatched: int
    parked: int
    rejected: int
    unpriced: int
    due: int
    failed_webhooks: int
    is_stripe_used: bool


class _Problem(NamedTuple):
    sentence: str
    remedy: str


# The title of each item, and its state while it has a problem.
_ITEMS: dict[ItemName, tuple[str, State]] = {
    "billing_paused": ("Billing is running", "blocks"),
    "audit": ("The audit passes", "blocks"),
    "unmatched_money": ("Bank entries are matched", "open"),
    "waiting_usage": ("All usage has a price", "open"),
    "invoices_due": ("Invoices that fell due are raised", "open"),
    "stripe_behind": ("We have caught up with Stripe", "open"),
    "exchange_rates": ("Exchange rates are known", "noted"),
    "accounts": ("The chart has every account", "noted"),
}


def read_checklist(
    connection: Connection,
    engine: Engine,
    through: date,
    accepted: Collection[str] = (),
    stripe_error: str | None = None,
) -> list[ChecklistItem]:
    """Returns every item. It goes by the last audit, whose `stripe_error` the caller passes on."""
    end = load_days(connection).end_of(through)
    waiting = fetch_one(connection, _Waiting, _WAITING, {"through": through, "end": end})
    has_stripe = waiting.is_stripe_used or bool(engine.settings.stripe_api_key)
    problems: dict[ItemName, list[_Problem]] = {
        "billing_paused": [_Problem(p.cause, p.remedy) for p in current_pauses(connection)],
        "audit": _violations(connection),
        "unmatched_money": _unmatched_money(waiting),
        "waiting_usage": _waiting_usage(waiting),
        "invoices_due": _invoices_due(waiting),
        "stripe_behind": _stripe(connection, waiting, end, stripe_error) if has_stripe else [],
        "exchange_rates": _missing_rates(connection, through),
        "accounts": _missing_accounts(connection, through),
    }
    return [_item(name, found, name in accepted) for name, found in problems.items()]


def _item(name: ItemName, problems: list[_Problem], is_accepted: bool) -> ChecklistItem:
    title, state = _ITEMS[name]
    return ChecklistItem(
        name=name,
        title=title,
        state="clear" if not problems else "accepted" if is_accepted else state,
        problem=" ".join(each.sentence for each in problems) or None,
        remedy=" ".join(dict.fromkeys(each.remedy for each in problems)) or None,
    )


def _violations(connection: Connection) -> list[_Problem]:
    count = read_findings(connection, FindingFilter(is_violation=True), None, 1).violations
    remedy = f"Settle each, or dismiss it with a reason: `{command('findings list')}`."
    return [_Problem(f"The audit found {counted(count, 'violation')}.", remedy)] if count else []


def _unmatched_money(waiting: _Waiting) -> list[_Problem]:
    sentence = (
        f"Neither matched nor ignored: {waiting.unmatched:,} of the bank's entries. "
        "What is matched after closing is posted on the first open day."
    )
    remedy = f"Match or ignore them: `{command('bank list')}`."
    return [_Problem(sentence, remedy)] if waiting.unmatched else []


def _waiting_usage(waiting: _Waiting) -> list[_Problem]:
    kinds = (
        (waiting.parked, "parked event", "usage parked"),
        (waiting.rejected, "rejected event", "usage rejected"),
        (waiting.unpriced, "blocked subscription", "findings list"),
    )
    return [
        _Problem(f"Nothing is accrued for {counted(count, what)}.", f"See `{command(listing)}`.")
        for count, what, listing in kinds
        if count
    ]


def _invoices_due(waiting: _Waiting) -> list[_Problem]:
    sentence = (
        f"An invoice fell due and is not raised for {counted(waiting.due, 'subscription')}. "
        "Fees in advance are not accrued, so theirs would be earned on the first open day."
    )
    remedy = f"Release any that are set aside, and bill them: `{command('sweep')}`."
    return [_Problem(sentence, remedy)] if waiting.due else []


def _stripe(
    connection: Connection, waiting: _Waiting, end: datetime, error: str | None
) -> list[_Problem]:
    reconciled_at, sentences = stripe_progress.load(connection).reconciled_at, []
    if reconciled_at is None or reconciled_at < end:
        sentences.append("Stripe has not been read through since that day ended.")
    if waiting.failed_webhooks:
        sentences.append(f"{counted(waiting.failed_webhooks, 'webhook')} failed.")
    if error:
        sentences.append(f"The audit could not compare with Stripe: {error}")
    return [_Problem(each, f"Run `{command('reconcile')}`.") for each in sentences]


def _missing_rates(connection: Connection, through: date) -> list[_Problem]:
    remedy = (
        "With a rate that comes after closing, the value is posted on the first open day. "
        f"Import the ECB's file: `{command('exchange-rates import', 'FILE')}`."
    )
    missing = view_missing_rates(connection, accounting_currency(connection), through)
    return [_Problem(each.sentence, remedy) for each in missing]


def _missing_accounts(connection: Connection, through: date) -> list[_Problem]:
    closed = closed_through(connection)
    first = closed + timedelta(days=1) if closed else date.min
    remedy = (
        "Closed days keep the chart of their closing, so apply the catalog first: "
        f"`{command('catalog apply', 'FILE')}`."
    )
    missing = find_missing_accounts(connection, first, through) if first <= through else []
    return [_Problem(sentence, remedy) for sentence in missing]
