"""Records as Stripe shows them, in the current API version or one from before Basil."""

from collections.abc import Sequence

import msgspec

from . import funds, invoice_shapes, tax
from .balances import balance_of
from .common_shapes import SUBSCRIPTION_SETTINGS, envelope, listing, plain_shape, plan_shape
from .records import (
    Customer,
    Discount,
    Event,
    Invoice,
    InvoiceItem,
    Json,
    Phase,
    Plain,
    Record,
    Schedule,
    Subscription,
    SubscriptionItem,
)
from .subscription_lines import item_period
from .world import World

CURRENT_VERSION = "2026-12-16.endive"
BASIL_DATE = "2025-03-31"

encode = msgspec.json.Encoder(decimal_format="number").encode

# Stripe names these in a reply by id, and gives the object on request.
EXPANDABLE = frozenset(
    """account_tax_ids applies_to balance_transaction charge confirmation_secret coupon
    credit_note currency_options customer customer_balance_transaction default_payment_method
    default_source default_tax_rates discounts generated_sepa_debit invoice
    invoice_credit_balance invoice_item items latest_attempt latest_charge latest_invoice
    latest_revision lines payment_intent payment_method payments pending_setup_intent price
    product refund refunds schedule setup_intent source subscription tax tax_ids tax_rate
    tax_rates test_clock tiers""".split()  # noqa: SIM905
)


def render(world: World, record: Record, version: str = CURRENT_VERSION) -> Json:
    legacy = version < BASIL_DATE
    match record:
        case Invoice():
            return invoice_shapes.invoice_shape(world, record, legacy)
        case InvoiceItem():
            return invoice_shapes.item_shape(record, legacy)
        case Subscription():
            return _subscription_shape(record, legacy)
        case Schedule():
            return _schedule_shape(record)
        case Customer():
            return _customer_shape(record)
        case Discount():
            return _discount_shape(record)
        case Event():
            return event_shape(world, record, None)
        case Plain(object="balance_transaction"):
            return funds.transaction_shape(world, record)
    shape = plain_shape(record)
    if legacy and record.kind == "credit_note":
        return _legacy_credit_note(shape)
    if legacy and record.kind == "charge":
        paid = world.filed("invoice_payment", record["payment_intent"])
        shape["invoice"] = paid[0]["invoice"] if paid else None
    return shape


def _legacy_credit_note(note: Json) -> Json:
    def tax_amounts(taxes: list[Json]) -> list[Json]:
        return [
            {
                "amount": tax["amount"],
                "inclusive": tax["tax_behavior"] == "inclusive",
                "tax_rate": tax["tax_rate_details"]["tax_rate"],
            }
            for tax in taxes
        ]

    lines = [dict(line) for line in note["lines"]["data"]]
    for line in lines:
        line["tax_amounts"] = tax_amounts(line.pop("taxes"))
        included = sum(tax["amount"] for tax in line["tax_amounts"] if tax["inclusive"])
        line |= {
            "amount_excluding_tax": line["amount"] - included,
            "unit_amount_excluding_tax": None,
        }
    note["lines"]["data"] = lines
    note["refund"] = next((refund["refund"] for refund in note.pop("refunds")), None)
    note["tax_amounts"] = tax_amounts(note.pop("total_taxes"))
    return note


def event_shape(world: World, event: Event, version: str | None) -> Json:
    version = version or world.quirks.account_api_version or CURRENT_VERSION
    current = render(world, event.snapshot, version)
    data = {"object": current}
    if event.previous is not None:
        previous = render(world, event.previous, version)
        data["previous_attributes"] = {
            name: value for name, value in previous.items() if current.get(name) != value
        }
    return envelope(event) | {
        "api_version": version,
        "data": data,
        "pending_webhooks": event.unaccepted,
        "request": event.request,
        "type": event.type,
        **event.fields,
    }


def expand(world: World, value: object, path: Sequence[str], version: str) -> object:
    """Return a copy of `value` with the ids along `path` replaced by their objects."""
    if isinstance(value, list):
        return [expand(world, element, path, version) for element in value]
    if isinstance(value, str) and value in world.records:
        record = world.records[value]
        value = deleted_shape(record) if record.deleted else render(world, record, version)
    if not path or not isinstance(value, dict):
        return value
    name = path[0]
    if name not in value:
        shown = _shown_on_request(world, world.records.get(value.get("id") or ""))
        if name not in shown:
            return value
        value = value | {name: shown[name]}
    return value | {name: expand(world, value[name], path[1:], version)}


def _shown_on_request(world: World, record: Record | None) -> Json:
    match record:
        case Invoice():
            payments = [plain_shape(each) for each in world.filed("invoice_payment", record.id)]
            secret = {"client_secret": f"{record.id}_secret", "type": "payment_intent"}
            return {
                "payments": listing(payments, "/v1/invoices/payments"),
                "confirmation_secret": secret if payments else None,
            }
        case Customer():
            tax_ids = [plain_shape(tax_id) for tax_id in record.tax_ids]
            return {
                "invoice_credit_balance": {code: -owed for code, owed in record.balances.items()},
                "tax": tax.customer_status(record),
                "tax_ids": listing(tax_ids, f"/v1/customers/{record.id}/tax_ids"),
            }
        case Plain():
            return record.on_request or {}
    return {}


def _discount_shape(discount: Discount) -> Json:
    return {
        "id": discount.id,
        "object": "discount",
        "source": {"type": "coupon", "coupon": discount.coupon.id},
        "start": discount.created,
        "end": discount.end,
        **discount.fields,
    }


def deleted_shape(record: Record) -> Json:
    return {"id": record.id, "object": record.kind, "deleted": True}


def _customer_shape(customer: Customer) -> Json:
    return {
        **envelope(customer),
        **dict.fromkeys(("address", "default_source", "description", "email")),
        **dict.fromkeys(("name", "phone", "shipping")),
        "balance": balance_of(customer),
        "currency": customer.currency,
        "delinquent": customer.delinquent,
        "discount": customer.discount and _discount_shape(customer.discount),
        "invoice_prefix": customer.id[-8:].upper(),
        "metadata": {},
        "next_invoice_sequence": customer.invoice_count + 1,
        "preferred_locales": [],
        "tax_exempt": "none",
        "test_clock": customer.timeline.test_clock,
        **customer.fields,
        "invoice_settings": {
            **dict.fromkeys(("custom_fields", "footer", "rendering_options")),
            **(customer["invoice_settings"] or {}),
            "default_payment_method": customer.default_payment_method,
        },
    }


_SUBSCRIPTION_CONSTANTS: Json = {
    **dict.fromkeys(("application", "application_fee_percent", "billing_cycle_anchor_config")),
    **dict.fromkeys(("billing_thresholds", "customer_account", "default_source", "description")),
    **dict.fromkeys(("next_pending_invoice_item_invoice", "on_behalf_of", "pending_setup_intent")),
    **dict.fromkeys(("collection_details", "managed_payments", "pending_invoice_item_interval")),
    **dict.fromkeys(("status_details", "transfer_data")),
    "billing_schedules": [],
    "cancellation_details": {"comment": None, "feedback": None, "reason": None},
    "metadata": {},
    **SUBSCRIPTION_SETTINGS,
}


def _subscription_shape(subscription: Subscription, legacy: bool) -> Json:
    period = _period_shape(subscription.period_start, subscription.period_end)
    items = [_subscription_item_shape(subscription, item, legacy) for item in subscription.items]
    only_item = items[0] if len(items) == 1 else {}
    url = f"/v1/subscription_items?subscription={subscription.id}"
    mode = subscription.billing_mode
    billing_mode = {
        "type": mode,
        "flexible": {"proration_discounts": "included"} if mode == "flexible" else None,
        "updated_at": subscription.created,
    }
    return {
        **envelope(subscription),
        **_SUBSCRIPTION_CONSTANTS,
        **invoice_shapes.collection_shape(subscription),
        **(period | {"discount": None} if legacy else {"billing_mode": billing_mode}),
        "billing_cycle_anchor": subscription.anchor,
        "cancel_at": subscription.cancel_at,
        "cancel_at_period_end": subscription.cancel_at_period_end,
        "canceled_at": subscription.canceled_at,
        "days_until_due": subscription.days_until_due,
        "ended_at": subscription.ended_at,
        "items": listing(items, url) | {"total_count": len(items)},
        "latest_invoice": subscription.latest_invoice,
        "pause_collection": subscription.pause_collection,
        "pending_update": _pending_shape(subscription, legacy),
        "schedule": subscription.schedule and subscription.schedule.id,
        "plan": only_item.get("plan"),
        "quantity": only_item.get("quantity"),
        "start_date": subscription.start_date,
        "trial_end": subscription.trial_end,
        "trial_settings": {
            "end_behavior": {"missing_payment_method": subscription.without_card_after_trial}
        },
        "trial_start": subscription.trial_start,
        **subscription.fields,
    }


def _period_shape(start: int, end: int) -> Json:
    return {"current_period_start": start, "current_period_end": end}


def _pending_shape(subscription: Subscription, legacy: bool) -> Json | None:
    if subscription.pending is None or subscription.status == "paused":
        return None
    changed = subscription.pending.changed
    items = [_subscription_item_shape(changed, item, legacy) for item in changed.items]
    return {
        "billing_cycle_anchor": None if changed.anchor == subscription.anchor else changed.anchor,
        "expires_at": subscription.pending.expires_at,
        "subscription_items": items,
        "trial_end": None if changed.trial_end == subscription.trial_end else changed.trial_end,
        "trial_from_plan": None,
    }


def _subscription_item_shape(
    subscription: Subscription, item: SubscriptionItem, legacy: bool
) -> Json:
    return {
        "id": item.id,
        "object": "subscription_item",
        "billing_thresholds": None,
        "created": item.created,
        "metadata": item.metadata,
        "plan": plan_shape(item.price),
        "price": plain_shape(item.price),
        "subscription": subscription.id,
        "tax_rates": [plain_shape(rate) for rate in item.tax_rates],
        **({} if legacy else {"discounts": [each.id for each in item.discounts]}),
        **({} if legacy else _period_shape(*item_period(subscription, item))),
        **({} if item.metered else {"quantity": item.quantity}),
    }


def _schedule_shape(schedule: Schedule) -> Json:
    current = schedule.current if schedule.status == "active" else None
    return {
        **envelope(schedule),
        **dict.fromkeys(("canceled_at", "completed_at", "released_at", "released_subscription")),
        "current_phase": current and {"start_date": current.start, "end_date": current.end},
        "customer": schedule.customer.id,
        "end_behavior": schedule.end_behavior,
        "metadata": {},
        "phases": [_phase_shape(phase) for phase in schedule.phases],
        "status": schedule.status,
        "subscription": schedule.subscription and schedule.subscription.id,
        "test_clock": schedule.customer.timeline.test_clock,
        **schedule.fields,
    }


def _phase_shape(phase: Phase) -> Json:
    return {
        "default_tax_rates": [plain_shape(rate) for rate in phase.default_tax_rates],
        "discounts": [{"coupon": each.coupon.id, "discount": each.id} for each in phase.discounts],
        "end_date": phase.end,
        "items": [
            {"price": item.price.id, **({} if item.metered else {"quantity": item.quantity})}
            for item in phase.items
        ],
        "metadata": phase.metadata,
        "proration_behavior": phase.proration_behavior,
        "start_date": phase.start,
    }
