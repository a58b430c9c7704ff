"""Subscriptions. Those that Stripe bills are read here, and changed in Stripe."""

from fastapi import Response

from onerater.api.editing import edits, set_etag
from onerater.api.frame import Acting, After, Limit, Performing, commits, new_router
from onerater.billing.preview import NextInvoice, preview_next_invoice
from onerater.changes import cancellation, charges, creation, holds, terms
from onerater.changes.applying import start_subscription
from onerater.changes.approving import ApprovalView, Approving, approve_invoice, get_approval
from onerater.changes.outcome import Outcome
from onerater.changes.thresholds import SpendThreshold, set_threshold
from onerater.core.inputs import Input, Text
from onerater.core.paging import Page
from onerater.core.transactions import Kind
from onerater.early import invoicing
from onerater.rating.raters import Rater
from onerater.subscriptions import views
from onerater.subscriptions.views import SubscriptionView
from onerater.usage.so_far import UsageSoFar, usage_so_far

router = new_router("subscriptions")
_EDITS = edits("subscription:{id}")


class Hold(Input):
    reason: Text


@router.post(
    "/subscriptions",
    status_code=201,
    responses={200: {"model": Outcome, "description": "A preview, with the first invoices."}},
    response_model=SubscriptionView,
)
def create_subscription(
    run: Performing, request: creation.NewSubscription
) -> SubscriptionView | Response:
    """Starts one that we bill. The next sweep raises its first invoice."""
    outcome = run(lambda engine: start_subscription(engine, request))
    return Response(outcome.model_dump_json()) if run.preview else outcome.subscription


@router.get("/subscriptions")
def list_subscriptions(
    engine: Acting,
    customer: str | None = None,
    rater: Rater | None = None,
    status: str | None = None,
    set_aside: bool = False,
    search: str | None = None,
    after: After = None,
    limit: Limit = 100,
) -> Page[SubscriptionView]:
    return views.list_subscriptions(
        engine,
        customer=customer,
        rater=rater,
        status=status,
        set_aside=set_aside,
        search=search,
        after=after,
        limit=limit,
    )


@router.get("/subscriptions/{id}")
def get_subscription(engine: Acting, id: str, response: Response) -> SubscriptionView:
    subscription = views.get_subscription(engine, id)
    set_etag(response, views.agreed_terms(subscription))
    return subscription


@router.get("/subscriptions/{id}/usage")
def get_usage_so_far(engine: Acting, id: str) -> UsageSoFar:
    """Usage that is on no invoice yet, priced; for either rater."""
    return usage_so_far(engine, id)


@router.get("/subscriptions/{id}/next-invoice")
def get_next_invoice(engine: Acting, id: str) -> NextInvoice | None:
    """Forecasts the next invoice on the usage so far. Null if there is nothing to bill then."""
    return preview_next_invoice(engine, id)


@router.post("/subscriptions/{id}/change", dependencies=_EDITS)
def change_subscription(run: Performing, id: str, request: terms.TermsChange) -> Outcome:
    return run(lambda engine: terms.change_terms(engine, id, request))


@router.post("/subscriptions/{id}/cancel", dependencies=_EDITS)
def cancel_subscription(
    run: Performing, id: str, request: cancellation.Cancellation | None = None
) -> Outcome:
    """Cancels it at the period's end, unless the body says otherwise."""
    request = request or cancellation.Cancellation()
    return run(lambda engine: cancellation.cancel_subscription(engine, id, request))


@router.post("/subscriptions/{id}/resume", dependencies=_EDITS)
def resume_subscription(run: Performing, id: str) -> Outcome:
    """Takes back a cancellation whose final invoice has not been raised."""
    return run(lambda engine: cancellation.resume_subscription(engine, id))


@router.post("/subscriptions/{id}/charge", dependencies=_EDITS)
def add_charge(run: Performing, id: str, charge: charges.SubscriptionCharge) -> Outcome:
    return run(lambda engine: charges.add_charge(engine, id, charge))


@router.post("/subscriptions/{id}/invoice-usage")
@commits(Kind.STRIPE)
def invoice_usage(run: Performing, id: str) -> invoicing.EarlyInvoice:
    """Invoices the usage so far, for either rater. The period's end then bills only the rest."""
    return run(lambda engine: invoicing.invoice_usage(engine, id))


@router.post("/subscriptions/{id}/spend-threshold", dependencies=_EDITS)
def set_spend_threshold(run: Performing, id: str, request: SpendThreshold) -> SubscriptionView:
    """Has the worker invoice the usage so far whenever it comes to this amount."""
    return run(lambda engine: set_threshold(engine, id, request))


@router.post("/subscriptions/{id}/hold", dependencies=_EDITS)
def hold_subscription(run: Performing, id: str, hold: Hold) -> SubscriptionView:
    """Keeps it out of the sweep. Once released, every boundary that it missed is billed."""
    return run(lambda engine: holds.hold_subscription(engine, id, hold.reason))


@router.post("/subscriptions/{id}/release", dependencies=_EDITS)
def release_subscription(run: Performing, id: str) -> SubscriptionView:
    """Ends a hold, and lets the worker bill it however far behind it is."""
    return run(lambda engine: holds.release_subscription(engine, id))


@router.get("/subscriptions/{id}/approval")
def get_invoice_to_approve(engine: Acting, id: str) -> ApprovalView:
    """The invoice that waits for approval, as it would be issued now."""
    return get_approval(engine, id)


@router.post("/subscriptions/{id}/approve")
def approve(run: Performing, id: str, request: Approving) -> ApprovalView:
    """Issues it, or answers `changed` if it no longer comes to exactly this amount."""
    return run(lambda engine: approve_invoice(engine, id, request))
