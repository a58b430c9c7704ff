"""Usage events: those that are parked, and correcting a customer's."""

from starlette.responses import Response

from onerater.console import queries
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.rendering import address
from onerater.core.inputs import Input, Text
from onerater.errors import NotFoundError
from onerater.findings.wording import counted
from onerater.rating.periods import format_time
from onerater.rating.rates import where_of
from onerater.subscriptions.views import get_subscription
from onerater.usage.breakdown import break_usage_down
from onerater.usage.corrections import editable_content, replace_event, void_events
from onerater.usage.listing import discard_rejected, list_events, list_parked, list_rejected
from onerater.usage.properties import as_pairs, read_pairs
from onerater.usage.views import EventRevision

_REASON = Field("reason", "Reason", hint="For your colleagues only.", is_required=True)
_EFFECT = "The original is kept. Any difference is credited or charged once, on the next invoice."
_VOIDED = "This event is voided; correcting it makes it billable again."


class _Correction(Input):
    reason: Text


@page("/parked", "parked")
def parked(visit: Visit) -> Response:
    engine = visit.engine
    found = list_parked(
        engine, customer=visit.option("customer"), after=visit.option("after"), limit=PAGE_SIZE
    )
    return visit.show(
        "parked",
        found=found,
        names=queries.customer_names(engine, (event.customer for event in found.items)),
        rejected=list_rejected(engine, limit=PAGE_SIZE),
    )


@page("/usage", "customers")
def events(visit: Visit) -> Response:
    customer = visit.argument("customer")
    found = list_events(
        visit.engine,
        customer,
        event_id=visit.option("event"),
        meter=visit.option("meter"),
        since=visit.option("since"),
        before=visit.option("before"),
        where=as_pairs(where_of(visit.option("where") or "")),
        after=visit.option("after"),
        limit=PAGE_SIZE,
    )
    name = queries.customer_names(visit.engine, [customer]).get(customer, customer)
    return visit.show("usage", found=found, customer=customer, name=name)


@page("/usage/breakdown", "subscriptions")
def breakdown(visit: Visit) -> Response:
    name, by = visit.argument("id"), (visit.option("by") or "").split(",")
    found = break_usage_down(
        visit.engine,
        name,
        meter=visit.option("meter"),
        by=[each.strip() for each in by if each.strip()],
        at=visit.option("at"),
    )
    return visit.show("breakdown", found=found, subscription=get_subscription(visit.engine, name))


@form("/usage/void", "customers")
def void(visit: Visit) -> Form:
    customer = visit.argument("customer")

    def act(typed: Typed) -> Done:
        ids = [line.strip() for line in typed["events"].split("\n") if line.strip()]
        count = void_events(visit.engine, customer, ids, typed.read(_Correction).reason)
        return Done(f"Voided {counted(count, 'event')}. {_EFFECT}")

    hint = "One to a line. You can paste a column from a line's CSV file."
    ids = Field("events", "Event ids", "lines", visit.option("event"), hint, is_required=True)
    back = address("/usage", customer=customer, event=visit.option("event"))
    named = visit.request.query_params.get("event")
    return Form(
        "Void events",
        "Void events",
        back,
        act,
        [ids, _REASON],
        about=_EFFECT,
        is_destructive=True,
        edits=_edits(customer, _latest_revision(visit, customer, named)) if named else {},
    )


@form("/usage/replace", "customers")
def replace(visit: Visit) -> Form:
    customer, event_id = visit.argument("customer"), visit.argument("event")
    event = _latest_revision(visit, customer, event_id)

    def act(typed: Typed) -> Done:
        changes: dict[str, object] = {
            each.name: typed[each.name]
            for each in fields
            if each is not _REASON and typed.get(each.name, each.value) != each.value
        }
        if "properties" in changes:
            changes["properties"] = read_pairs(filter(str.strip, typed["properties"].split("\n")))
        reason = typed.read(_Correction).reason
        if replace_event(visit.engine, customer, event_id, changes, reason):
            return Done(f"Corrected {event_id}. {_EFFECT}")
        return Done("Nothing differed, so nothing changed.")

    hint = "One to a line, as in country=DE. Left empty, they stay as they are."
    fields = [
        Field("value", "Value", value=event.value, width=3),
        Field("meter", "Meter", value=event.meter, width=3),
        Field("time", "Time", value=format_time(event.time), width=3),
        Field("subscription", "Subscription id", hint="Only if two could take it.", width=3),
        Field("properties", "Properties", "lines", "\n".join(as_pairs(event.properties)), hint),
        _REASON,
    ]
    back = address("/usage", customer=customer, event=event_id)
    title, edits = f"Correct event {event_id}", _edits(customer, event)
    about = f"{_VOIDED} {_EFFECT}" if editable_content(event)["voided"] else _EFFECT
    return Form(title, "Correct event", back, act, fields, about=about, edits=edits)


@form("/usage/discard", "parked")
def discard(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        discard_rejected(visit.engine, [visit.number()])
        return Done("Discarded.")

    about = "It will never be billed. The activity log keeps what it said."
    title, back = "Discard a rejected event", address("/parked")
    return Form(title, "Discard", back, act, about=about, is_destructive=True)


def _latest_revision(visit: Visit, customer: str, event_id: str) -> EventRevision:
    revisions = list_events(visit.engine, customer, event_id=event_id, limit=1_000).items
    if not revisions:
        raise NotFoundError(f"Customer {customer!r} has no event {event_id!r}.")
    return revisions[-1]


def _edits(customer: str, event: EventRevision) -> dict[str, dict[str, object]]:
    return {f"event:{customer}/{event.id}": editable_content(event)}
