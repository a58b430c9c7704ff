"""Contracts for `acme-team`, on a plan with seats at 10.00 and envelopes at 0.01."""

from onerater.audit.derived_findings import refresh_findings
from onerater.audit.run import audit
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.subscriptions.contract_views import get_contract

SSO = '[addons.sso]\ncurrency = "EUR"\ninterval = "month"\nprice = "150.00"\n'


def phase(start, *keys):
    return "\n".join(["", "[[phases]]", f"start = {start}", *keys, ""])


def first(*keys, seats=10):
    return phase("2026-04-01", 'plan = "team"', f"seats = {seats}", *keys)


def change(books, **request):
    return change_terms(books.engine, "acme-team", TermsChange(**request))


def cancel(books, **request):
    return cancel_subscription(books.engine, "acme-team", Cancellation(**request))


def view(books):
    return get_contract(books.engine, "acme-team")


def totals_until(books, time):
    """Sweeps, and returns the totals of all invoices once the audit has passed them."""
    books.sweep(time)
    violations = audit(books.engine).violations
    assert not violations, violations
    return books.totals()


def open_findings(books, kind):
    refresh_findings(books.engine)
    query = "SELECT cause FROM findings WHERE kind = %s AND cleared_at IS NULL"
    return [cause for (cause,) in books.sql(query, [kind])]
