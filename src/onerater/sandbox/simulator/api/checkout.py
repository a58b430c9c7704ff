"""Checkout and portal sessions. No page is served: `complete_session` plays the customer."""

from functools import partial

from .. import payments
from ..errors import Refusal, missing_parameter
from ..records import Customer, Invoice, Json, Plain
from ..routing import PAGING, Call, Page, listable, page, pick, retrievable, route, updatable
from ..timeline import DAY
from ..world import World
from .customers import create_customer, update_customer
from .subscriptions import create_subscription
from .terms import recurring_price

KIND = "checkout.session"
LIFETIME_SECONDS_MIN = 30 * 60
REDIRECT_METHODS = ("bancontact", "ideal")

retrievable("/v1/checkout/sessions", KIND)
listable("/v1/checkout/sessions", KIND, indexed="customer", others="created status subscription")
updatable("/v1/checkout/sessions", KIND, "metadata")
retrievable("/v1/setup_intents", "setup_intent")
listable("/v1/setup_intents", "setup_intent", others="created customer")


@route("GET /v1/setup_attempts", f"{PAGING} setup_intent!")
def list_setup_attempts(call: Call) -> Page:
    return page(
        call, call.world.filed("setup_attempt", call.params["setup_intent"]), lambda _: True
    )


@route(
    "POST /v1/checkout/sessions",
    """mode! success_url cancel_url allowed_payment_method_types[] automatic_tax{enabled!}
    client_reference_id currency customer customer_creation customer_email expires_at
    billing_address_collection customer_update{address name} discounts[coupon]
    excluded_payment_method_types[] tax_id_collection{enabled!}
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
        "payment_method_types": _methods_offered(params),
        "payment_status": "no_payment_required" if setup else "unpaid",
        "status": "open",
        "url": f"https://checkout.stripe.invalid/c/pay/{identifier}",
    }
    session = world.add_plain(KIND, "cs_test", fields, params.get("customer"))
    world.checkout_requests[session.id] = params
    if setup:
        metadata = (params.get("setup_intent_data") or {}).get("metadata")
        session.update(setup_intent=_add_setup_intent(world, params.get("customer"), metadata).id)
    world.timeline.schedule(expires_at, _expire, world, session)
    return session


def _methods_offered(params: Json) -> list[str]:
    in_euros = params.get("currency") in (None, "eur")
    enabled = ["card", *(("sepa_debit", *REDIRECT_METHODS) if in_euros else ())]
    allowed = params.get("allowed_payment_method_types") or enabled
    excluded = params.get("excluded_payment_method_types") or ()
    return [kind for kind in enabled if kind in allowed and kind not in excluded]


def _add_setup_intent(world: World, customer_id: str | None, metadata: Json | None) -> Plain:
    fields = {
        "customer": customer_id,
        "latest_attempt": None,
        "metadata": metadata or {},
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


def complete_session(world: World, session_id: str, token: str, address: Json | None) -> None:
    """Complete a Checkout session.

    The method is attached, but as in Stripe it does not become the customer's default.
    """
    session, params = _open_session(world, session_id), world.checkout_requests[session_id]
    kind = token if token in REDIRECT_METHODS else payments.TEST_METHODS[token][0]
    if kind not in session["payment_method_types"]:
        raise Refusal(f"This Checkout session does not offer {kind}.")
    if session["customer"]:
        customer = world.get(Customer, session["customer"])
        if address and (params.get("customer_update") or {}).get("address") == "auto":
            update_customer(Call(world, {"address": address}, customer.id))
    else:
        details = {"address": address, "email": session["customer_email"]}
        customer = create_customer(Call(world, details))
    reusable = "pm_success_de" if kind in REDIRECT_METHODS else token
    method = payments.attach_method(world, customer, reusable)
    if session["mode"] == "setup":
        _finish_setup(world, world.plain("setup_intent", session["setup_intent"]), kind, method)
    else:
        _subscribe(world, session, params, method)
    session.update(status="complete", customer=customer.id, url=None)
    world.emit(f"{KIND}.completed", session)


def _finish_setup(world: World, intent: Plain, kind: str, reusable: Plain) -> None:
    """Make the setup intent succeed.

    A redirect method is used up; what can be charged is the debit that it generated.
    """
    used, details = reusable, {}
    if kind in REDIRECT_METHODS:
        fields: Json = {"type": kind, kind: {}, "customer": None, "metadata": {}}
        used = world.add_plain("payment_method", "pm", fields)
        details = {"generated_sepa_debit": reusable.id}
    outcome = {"customer": reusable["customer"], "payment_method": used.id, "status": "succeeded"}
    attempt = outcome | {
        "payment_method_details": {"type": kind, kind: details},
        "setup_intent": intent.id,
    }
    latest = world.add_plain("setup_attempt", "setatt", attempt, intent.id)
    intent.update(**outcome, latest_attempt=latest.id)
    world.emit("setup_intent.succeeded", intent)


def _subscribe(world: World, session: Plain, params: Json, method: Plain) -> None:
    request = {
        **(params.get("subscription_data") or {}),
        **pick(params, ("automatic_tax", "currency", "discounts")),
        "customer": method["customer"],
        "default_payment_method": method.id,
        "items": params["line_items"],
        "payment_behavior": "error_if_incomplete",
        # The customer is there to authenticate, so nothing waits for that.
        "off_session": True,
    }
    subscription = create_subscription(Call(world, request))
    invoice = (
        world.get(Invoice, subscription.latest_invoice) if subscription.latest_invoice else None
    )
    status = "paid" if invoice else "no_payment_required"
    if invoice and invoice.processing:
        status = "unpaid"
        world.on_first_payment[invoice.id] = partial(_finish_debit, world, session)
    session.update(
        subscription=subscription.id, invoice=subscription.latest_invoice, payment_status=status
    )


def _finish_debit(world: World, session: Plain, paid: bool) -> None:
    session.update(payment_status="paid" if paid else "unpaid")
    world.emit(f"{KIND}.async_payment_{'succeeded' if paid else 'failed'}", session)


@route(
    "POST /v1/setup_intents",
    "allowed_payment_method_types[] confirm customer metadata payment_method usage",
)
def create_setup_intent(call: Call) -> Plain:
    world, params = call.world, call.params
    customer, token = (
        world.get(Customer, params.get("customer") or ""),
        params.get("payment_method"),
    )
    if params.get("confirm") and token not in payments.TEST_METHODS:
        raise Refusal(f"No such payment_method: '{token}'", code="resource_missing")
    intent = _add_setup_intent(world, customer.id, params.get("metadata"))
    if params.get("confirm") and token:
        method = payments.attach_method(world, customer, token)
        _finish_setup(world, intent, method["type"], method)
    return intent


@route("POST /v1/billing_portal/sessions", "customer! return_url")
def create_portal_session(call: Call) -> Plain:
    customer = call.world.get(Customer, call.params["customer"])
    url = f"https://billing.stripe.invalid/p/session/{customer.id}"
    fields = {"return_url": None, "url": url, **call.params}
    return call.world.add_plain("billing_portal.session", "bps", fields)
