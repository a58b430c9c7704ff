"""What an operator can ask of the Stripe half."""

from pydantic import Field

from onerater.api.frame import Acting, After, Limit, Performing, commits, new_router
from onerater.core.inputs import Id, Input
from onerater.core.paging import Page
from onerater.core.transactions import Kind
from onerater.moves import calling_off, from_stripe, to_stripe
from onerater.moves.cards import start_card_collection, use_collected_cards
from onerater.moves.requests import CardCollection, Move, MoveFromStripe, MoveToStripe
from onerater.restore import stripe_usage
from onerater.restore.stripe_usage import Restored
from onerater.stripe.handover.reoffer import Reoffered, reoffer_usage
from onerater.stripe.store.stripe_webhooks import WebhookState
from onerater.stripe_sync import reconcile, webhooks
from onerater.stripe_sync.reconcile import ReconcileResult
from onerater.stripe_sync.webhooks import WebhookView

router = new_router("stripe")


class Adoption(Input):
    subscriptions: list[Id] = Field(default=[], description="All that are blocked, if empty.")


class Release(Adoption):
    credit_missing: bool = Field(default=False, description="Credit usage whose events are lost.")


@router.get("/stripe/webhooks")
def list_webhooks(
    engine: Acting, state: WebhookState | None = None, after: After = None, limit: Limit = 100
) -> Page[WebhookView]:
    """Lists Stripe's webhooks, newest first. They are kept for 90 days."""
    return webhooks.list_webhooks(engine, state=state, after=after, limit=limit)


@router.post("/reconcile")
@commits(Kind.REPEATABLE)
def reconcile_with_stripe(engine: Acting, full: bool = False) -> ReconcileResult:
    """Catches up with Stripe: since the last complete run or, if `full`, from the beginning."""
    result = reconcile.reconcile(engine, full=full)
    use_collected_cards(engine)
    return result


@router.post("/invoices/{number}/reoffer")
@commits(Kind.STRIPE)
def reoffer(run: Performing, number: str) -> Reoffered:
    """Sends the usage of a voided Stripe invoice again, or a credit note that got no answer."""
    return run(lambda engine: reoffer_usage(engine, number))


@router.post("/subscriptions/{id}/collect-card")
@commits(Kind.STRIPE)
def collect_card(run: Performing, id: str, request: CardCollection | None = None) -> Move:
    """A Stripe Checkout link. Completing it moves the subscription to Stripe."""
    return run(lambda engine: start_card_collection(engine, id, request))


@router.post("/subscriptions/{id}/move-to-stripe")
@commits(Kind.STRIPE)
def move_to_stripe(run: Performing, id: str, request: MoveToStripe | None = None) -> Move:
    """Moves it to Stripe, which has the customer's card already; or retries a stuck move."""
    return run(lambda engine: to_stripe.move_to_stripe(engine, id, request))


@router.post("/subscriptions/{id}/move-from-stripe")
@commits(Kind.STRIPE)
def move_from_stripe(run: Performing, id: str, request: MoveFromStripe | None = None) -> Move:
    """Cancels in Stripe at the period's end, from when we bill it."""
    return run(lambda engine: from_stripe.move_from_stripe(engine, id, request))


@router.post("/subscriptions/{id}/call-off-move")
@commits(Kind.STRIPE)
def call_off_move(run: Performing, id: str) -> Move:
    """Calls the move off. Whoever bills it now goes on."""
    return run(lambda engine: calling_off.call_off_move(engine, id))


@router.post("/restore/adopt")
@commits(Kind.REPEATABLE)
def adopt(engine: Acting, request: Adoption) -> Restored:
    """Counts the usage lines that only Stripe remembers as measured and billed."""
    return stripe_usage.adopt_tags(engine, request.subscriptions)


@router.post("/restore/release")
@commits(Kind.REPEATABLE)
def release(engine: Acting, request: Release) -> Restored:
    """Lets usage be rated again, once the lost events have been sent again."""
    return stripe_usage.release_usage(
        engine, request.subscriptions, credit_missing=request.credit_missing
    )
