"""Each write route and each form is of the kind that its code calls for."""

import inspect
from types import CodeType, FunctionType, ModuleType

import pytest

from onerater.api.frame import WRITES, kind_of
from onerater.api.routes import routers
from onerater.audit.run import audit
from onerater.billing.sweep import sweep
from onerater.console.forms import FORMS
from onerater.console.site import console_routes
from onerater.core.transactions import Kind, atomic
from onerater.mail.sending import send_invoice
from onerater.mail.smtp import open_smtp
from onerater.moves.from_stripe import move_from_stripe
from onerater.stripe.client.session import open_session

# A retry runs these again, so each must ignore repeats by itself. Think before adding one.
REPEATABLE = {
    *("POST /v1/events", "POST /v1/sweep", "POST /v1/audits", "POST /v1/reconcile"),
    *("POST /v1/imports/subscriptions", "POST /v1/imports/usage", "POST /v1/imports/invoices"),
    *("POST /v1/restore/adopt", "POST /v1/restore/release", "POST /v1/bank/csv-preview"),
    *("/audit", "/refresh", "/next-run/refresh", "/reconcile"),
    *("/restore/adopt", "/restore/release", "/password"),
    *("POST /v1/closings", "/closing/close", "/closing/preview"),
}


def operations():
    console_routes()
    for router in routers():
        for route in router.routes:
            for method in route.methods & WRITES if route.path.startswith("/v1") else ():
                yield f"{method} {route.path}", route.endpoint, kind_of(route.endpoint)
    for path, (build, kind) in FORMS.items():
        yield path, build, kind


def names_in(code):
    inner = [names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return set(code.co_names).union(*inner)


def reachable_from(function):
    """Our functions and methods that it names, and those that they name."""
    found, waiting = set(), [function]
    while waiting:
        each = inspect.unwrap(waiting.pop())
        if not getattr(each, "__module__", "").startswith("onerater") or each in found:
            continue
        found.add(each)
        if isinstance(each, type):
            waiting += [method for method in vars(each).values() if inspect.isfunction(method)]
            continue
        names = names_in(each.__code__)
        named = [each.__globals__.get(name) for name in names]
        modules = [vars(value) for value in named if isinstance(value, ModuleType)]
        named += [module.get(name) for module in modules for name in names]
        waiting += [value for value in named if isinstance(value, FunctionType | type)]
    return found


def kind_called_for(name, function):
    if name in REPEATABLE:
        return Kind.REPEATABLE
    reached = reachable_from(function)
    if inspect.unwrap(open_session) in reached:
        return Kind.STRIPE
    if inspect.unwrap(open_smtp) in reached:
        return Kind.MAIL
    functions = [each for each in reached if inspect.isfunction(each)]
    in_steps = {each for each in functions if "require_own_commits" in names_in(each.__code__)}
    # A change sweeps only its own subscription, which fits into its transaction.
    return Kind.REPEATABLE if in_steps - {sweep} else Kind.ATOMIC


def test_every_route_and_form_is_of_the_kind_that_its_code_calls_for():
    found = list(operations())
    declared = {name: kind for name, _, kind in found}
    assert declared == {name: kind_called_for(name, function) for name, function, _ in found}
    assert {name for name, kind in declared.items() if kind is Kind.REPEATABLE} == REPEATABLE
    assert set(declared.values()) == set(Kind)


@pytest.mark.parametrize(
    ("operation", "said"),
    [
        (lambda engine: move_from_stripe(engine, "acme-team"), "calls Stripe"),
        (lambda engine: send_invoice(engine, "INV-000001"), "calls the mail server"),
        (sweep, "The sweep commits by itself"),
        (audit, "The audit commits by itself"),
    ],
)
def test_the_wrong_kind_fails_before_anything_is_done(stripe_books, operation, said):
    with pytest.raises(RuntimeError, match=said), atomic(stripe_books.engine) as engine:
        operation(engine)
