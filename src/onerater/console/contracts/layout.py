"""The contract form's groups of fields. Whatever a draft holds has a field, so nothing is lost."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from onerater.catalog.model import Meter
from onerater.changes.contracts.inheritance import Terms
from onerater.console.contracts.drafts import CLEAR
from onerater.console.contracts.inherited import clearable, inherited_by_phases
from onerater.console.contracts.inputs import entry, select, tick
from onerater.console.contracts.usage_fields import usage_group
from onerater.console.fields import Field
from onerater.console.formats import words
from onerater.console.rows import Buttons, Group, Item, Row
from onerater.subscriptions.views import SubscriptionView, addons_in_words

_DISCOUNT_KINDS = {"percent": "Percent", "amount": "An amount each period"}
_DISCOUNTED = {"all": "Fees and usage", "fees": "Fees", "usage": "Usage"}
_PER = {"period": "Each billing period", "phase": "The whole phase"}
_COUNTS = {"usage": "Usage", "all": "Fees and usage"}


class Offer(NamedTuple):
    """What the form has to choose from, with labels by id, and the subscription if it exists."""

    plans: Mapping[str, str]
    addons: Mapping[str, str]
    meters: Mapping[str, Meter]
    currency: str
    subscription: SubscriptionView | None

    @property
    def has_our_fees(self) -> bool:
        return not (self.subscription and self.subscription.stripe_sub_id)


def contract_groups(form: Row, offer: Offer) -> list[Item]:
    phases = zip(form.rows("phases"), inherited_by_phases(form), strict=True)
    is_several = len(form.rows("phases")) > 1
    groups: list[Item] = [_agreement(form, offer)]
    for number, (phase, inherited) in enumerate(phases, 1):
        groups.append(_phase(phase, number, inherited, offer, is_removable=is_several))
        groups.append(Buttons([form.adding("phases", f"Add a phase after phase {number}", number)]))
    if offer.has_our_fees or form.rows("pauses"):
        groups.append(_pauses(form))
    return groups if offer.subscription else [*groups, _billing(form)]


def _agreement(form: Row, offer: Offer) -> Group:
    term = "The first day after the term."
    items = [
        entry(form, "po_number", "PO number", "text"),
        entry(form, "spend_threshold", "Spend threshold", hint="Usage is invoiced early at this."),
        entry(form, "committed_until", "Committed until", "date", hint=term),
        entry(form, "months", "Then renews for, in months", hint="It does not, if empty."),
        entry(form, "notice_days", "Notice, in days"),
        entry(form, "uplift_percent", "Uplift, in percent", hint="On this contract's prices."),
    ]
    if offer.subscription is None:
        hint = "Yours to choose. It cannot change."
        name = entry(form, "subscription", "Subscription id", "text", hint=hint, width=6)
        items.insert(0, replace(name, is_required=True))
    return Group("Agreement", "agreement", items, "card")


def _billing(form: Row) -> Group:
    taken_over = "Only when taking over from another system."
    items = [
        tick(form, "bill_on_first_of_month", "Bill on the first of the month", width=3),
        tick(form, "fees_in_arrears", "Bill fees when their period ends", width=3),
        entry(form, "trial_days", "Days of trial", hint="None, if empty.", width=3),
        entry(form, "currency", "Currency", "text", hint="The plan's, if empty.", width=3),
        entry(
            form,
            "billed_through",
            "First day not billed elsewhere",
            "date",
            hint=taken_over,
            width=3,
        ),
        entry(form, "usage_from", "Bill usage from", "date", hint=taken_over, width=3),
    ]
    return Group("Billing", "billing", items, "card", "These cannot be amended later.")


def _pauses(form: Row) -> Group:
    def pause(row: Row, number: int) -> Group:
        items = [
            entry(row, "start", "First day", "date", is_required=True, width=3),
            entry(row, "end", "Resumes on", "date", hint="Open, if empty.", width=3),
        ]
        return Group(f"Pause {number}", row.place, items, "line", is_removable=True)

    hint = "A pause stops fees, a minimum for each period and recurring credit. Usage is billed."
    items = [pause(row, number) for number, row in enumerate(form.rows("pauses"), 1)]
    adding = Buttons([form.adding("pauses", "Add pause")])
    return Group("Pauses", "pauses", [*items, adding], "card", hint)


def _phase(
    phase: Row, number: int, inherited: Terms | None, offer: Offer, *, is_removable: bool
) -> Group:
    fees = _fees(phase, number, inherited or {}, offer)
    items: list[Item] = [
        entry(phase, "start", "Starts on", "date", is_required=True),
        *(each for each in fees if offer.has_our_fees or each.value),
        *_carried_over(phase, inherited, offer.currency),
        *(_addon(row, n, offer) for n, row in enumerate(phase.rows("addons"), 1)),
        *(usage_group(row, n, offer.meters) for n, row in enumerate(phase.rows("usage"), 1)),
        *(_discount(row, n, offer) for n, row in enumerate(phase.rows("discounts"), 1)),
        *map(_minimum, phase.rows("minimum")),
        *map(_credit, phase.rows("prepaid")),
    ]
    offered = [
        ("addons", "Add add-on", offer.has_our_fees and offer.addons),
        ("usage", "Add usage price", offer.meters),
        ("discounts", "Add discount", True),
        ("minimum", "Add minimum", not phase.rows("minimum")),
        ("prepaid", "Add recurring credit", not phase.rows("prepaid")),
    ]
    buttons = [phase.adding(kind, label) for kind, label, is_offered in offered if is_offered]
    items.append(Buttons(buttons))
    hint = "Whatever is left empty stays as in the phase before." if number > 1 else ""
    return Group(f"Phase {number}", phase.place, items, "card", hint, is_removable)


def _fees(phase: Row, number: int, inherited: Terms, offer: Offer) -> list[Field]:
    def otherwise(key: str, default: str) -> str:
        value = None if phase.get(CLEAR + key) else inherited.get(key)
        return default if value is None else f"Carried over: {value}"

    is_new = number == 1 and offer.subscription is None
    plan, seats = ("Choose", "One, if empty.") if is_new else ("As before", "As before, if empty.")
    if number == 1 and (now := offer.subscription):
        plan, seats = f"As it is, now {now.plan}", f"As it is, if empty. Now {now.seats}."
    plans = {"": otherwise("plan", plan), **offer.plans}
    usual = "The usual price, if empty."
    return [
        select(phase, "plan", "Plan", plans, is_required=is_new, width=4),
        entry(phase, "seats", "Seats", hint=otherwise("seats", seats)),
        entry(phase, "seat_price", "Price for each seat", hint=otherwise("seat_price", usual)),
        entry(phase, "base_price", "Base fee", hint=otherwise("base_price", usual)),
    ]


def _carried_over(phase: Row, inherited: Terms | None, currency: str) -> Iterator[Group]:
    """Lists what the phase inherits and does not replace, each with a box that ends it."""
    has_addons = phase.get("no_addons") or any(row.get("count") for row in phase.rows("addons"))
    replaced = {key for key in ("seat_price", "base_price") if phase.get(key)}
    replaced |= {*phase.draft.rows} & {"discounts", "minimum", "prepaid"}
    replaced |= {"addons"} if has_addons else set()
    replaced |= {"discounts"} if phase.get("no_discounts") else set()
    labels = {
        CLEAR + key: label
        for key, label in clearable(inherited or {}, currency)
        if key.partition(".")[0] not in replaced or phase.get(CLEAR + key)
    }
    for leaf in phase.draft.values:
        if leaf.startswith(CLEAR):
            labels.setdefault(leaf, words(leaf.removeprefix(CLEAR).replace(".", ": ", 1)))
    emptied = {"no_addons": "All earlier add-ons", "no_discounts": "All earlier discounts"}
    labels |= {leaf: label for leaf, label in emptied.items() if phase.get(leaf)}
    hint = "Tick what ends with the start of this phase."
    if inherited is None:
        hint = "This is listed once the phases above are filled in rightly."
    if labels or inherited is None:
        ticks = [tick(phase, leaf, label) for leaf, label in labels.items()]
        yield Group("Carried over", f"{phase.place}clear", ticks, "plain", hint)


def _addon(row: Row, number: int, offer: Offer) -> Group:
    items = [
        select(row, "name", "Which", {"": "Choose", **offer.addons}, is_required=True),
        entry(row, "count", "How many"),
        entry(row, "price", "Price for one", hint="As before, if empty."),
    ]
    hint = "With any counted here, the phase has no other add-ons." if number == 1 else ""
    if hint and offer.subscription and offer.subscription.addons:
        hint += f" It now has {addons_in_words(offer.subscription.addons)}."
    return Group(f"Add-on {number}", row.place, items, "line", hint, is_removable=True)


def _discount(row: Row, number: int, offer: Offer) -> Group:
    items = [
        entry(row, "value", "How much", is_required=True),
        select(row, "kind", "As", _DISCOUNT_KINDS),
        select(row, "on", "Off", _DISCOUNTED if offer.has_our_fees else {"usage": "Usage"}),
    ]
    hint = "It applies to what those above leave." if number > 1 else ""
    return Group(f"Discount {number}", row.place, items, "line", hint, is_removable=True)


def _minimum(row: Row) -> Group:
    items = [
        entry(row, "amount", "At least", is_required=True),
        select(row, "per", "In", _PER),
        select(row, "counts", "Counting", _COUNTS),
    ]
    hint = "After discounts. What is missing is billed as a shortfall."
    return Group("Minimum", row.place, items, "line", hint, is_removable=True)


def _credit(row: Row) -> Group:
    items = [
        entry(row, "amount", "Each period", is_required=True),
        tick(row, "roll_over", "What is left rolls over"),
    ]
    hint = "It pays for usage and shortfalls, and never for fees."
    return Group("Recurring credit", row.place, items, "line", hint, is_removable=True)
