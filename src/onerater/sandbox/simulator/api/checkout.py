"""Checkout and portal sessions. No page is served: `complete_session` plays the customer."""

from .. import payments
from ..errors import Refusal, card_declined, missing_parameter
from ..records import Customer, Json, Plain
from ..routing import Call, listable, pick, retrievable, route
from ..timeline import DAY
from ..world import World
from .customers import create_customer
from .subscriptions import create_subscription, recurring_price

KIND = "checkout.session"
LIFETIME_SECONDS_MIN = 30 * 60

retrievable("/v1/checkout/sessions", KIND)
listable("/v1/checkout/sessions", KIND, indexed="customer", others="created status subscription")
retrievable("/v1/setup_intents", "setup_intent")


@route(
    "POST /v1/checkout/sessions",
    """mode! success_url cancel_url allowed_payment_method_types[] automatic_tax{enabled!}
    client_reference_id currency customer customer_creation customer_email expires_at
    line_items[price! quantity tax_rates[]] locale metadata setup_intent_data{description metadata}
    subscription_data{billing_cycle_anchor default_tax_rates[] description metadata
    proration_behavior trial_end trial_period_days}""",
)
def create_session(call: Call) -> Plain:
    world, params = call.world, call.params
    now, setup = world.timeline.now, params["mode"] == "setup"
    expires_at = params.get("expires_at") or now + DAY
    if not now + LIFETIME_SECONDS_MIN <= expires_at <= now + DAY:
        raise Refusal("expires_at must be 30 minutes to 24 hours away.", param="expires_at")
    if params.get("customer"):
        world.get(Customer, params["customer"])
    if setup and not (params.get("currency") or params.get("allowed_payment_method_types")):
        raise missing_parameter("currency")
    if setup == bool(params.get("line_items")):
        raise Refusal("line_items are needed in subscription mode, and only there.")
    for item in params.get("line_items") or ():
        recurring_price(world, item["price"])
    identifier = world.new_id("cs_test")
    shown = ("cancel_url", "client_reference_id", "currency", "customer", "customer_email", "mode")
    fields = {
        **{name: params.get(name) for name in (*shown, "success_url")},
        **dict.fromkeys(("invoice", "setup_intent", "subscription")),
        "id": identifier,
        "expires_at": expires_at,
        "metadata": params.get("metadata") or {},
        "payment_status": "no_payment_required" if setup else "unpaid",
        "status": "open",
        "url": f"https://checkout.stripe.invalid/c/pay/{identifier}",
    }
    session = world.add_plain(KIND, "cs_test", fields, params.get("customer"))
    world.checkout_requests[session.id] = params
    if setup:
        session.update(setup_intent=_add_setup_intent(world, params).id)
    world.timeline.schedule(expires_at, _expire, world, session)
    return session


def _add_setup_intent(world: World, params: Json) -> Plain:
    fields = {
        "customer": params.get("customer"),
        "metadata": (params.get("setup_intent_data") or {}).get("metadata") or {},
        "payment_method": None,
        "status": "requires_payment_method",
        "usage": "off_session",
    }
    return world.add_plain("setup_intent", "seti", fields)


@route("POST /v1/checkout/sessions/{id}/expire")
def expire_session(call: Call) -> Plain:
    session = _open_session(call.world, call.id)
    _expire(call.world, session)
    return session


def _expire(world: World, session: Plain) -> None:
    if session["status"] == "open":
        session.update(status="expired", url=None)
        world.emit(f"{KIND}.expired", session)


def _open_session(world: World, session_id: str) -> Plain:
    session = world.plain(KIND, session_id)
    if session["status"] != "open":
        raise Refusal(f"This Checkout session is {session['status']}.")
    return session


def complete_session(world: World, session_id: str, test_card: str) -> None:
    """The card is attached, but as in Stripe it does not become the customer's default."""
    session, params = _open_session(world, session_id), world.checkout_requests[session_id]
    if session["customer"]:
        customer = world.get(Customer, session["customer"])
    else:
        customer = create_customer(Call(world, {"email": session["customer_email"]}))
    card = payments.attach_card(world, customer, test_card)
    if session["mode"] == "setup":
        intent = world.plain("setup_intent", session["setup_intent"])
        intent.update(status="succeeded", customer=customer.id, payment_method=card.id)
        world.emit("setup_intent.succeeded", intent)
    else:
        if payments.declines(card):
            raise card_declined()
        request = {
            **(params.get("subscription_data") or {}),
            **pick(params, ("automatic_tax",)),
            "customer": customer.id,
            "default_payment_method": card.id,
            "items": params["line_items"],
        }
        subscription = create_subscription(Call(world, request))
        session.update(
            subscription=subscription.id, invoice=subscription.latest_invoice, payment_status="paid"
        )
    session.update(status="complete", customer=customer.id, url=None)
    world.emit(f"{KIND}.completed", session)


@route("POST /v1/billing_portal/sessions", "customer! return_url")
def create_portal_session(call: Call) -> Plain:
    customer = call.world.get(Customer, call.params["customer"])
    url = f"https://billing.stripe.invalid/p/session/{customer.id}"
    fields = {"return_url": None, "url": url, **call.params}
    return call.world.add_plain("billing_portal.session", "bps", fields)
