"""`onerater usage`."""

from typing import Annotated

import typer

from onerater.cli.frame import AsJson, command, given, open_engine
from onerater.cli.output import every_item, plain, print_json, print_list, print_table, say
from onerater.core.paging import PAGE_SIZE_MAX
from onerater.errors import InvalidInputError
from onerater.usage.breakdown import break_usage_down
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.listing import discard_rejected, list_events, list_parked, list_rejected
from onerater.usage.properties import read_pairs

_Reason = Annotated[str, typer.Option(help="It is kept with the original.")]
_Time = Annotated[str | None, typer.Option(metavar="TIME")]
_Where = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only events with this property.")
]
_Properties = Annotated[
    list[str] | None,
    typer.Option("--property", metavar="NAME=VALUE", help="Repeat it for all that the event has."),
]


@command("usage list")
def list_(
    customer: str,
    event_id: Annotated[str | None, typer.Option("--id", help="Only this event.")] = None,
    meter: str | None = None,
    since: _Time = None,
    before: _Time = None,
    where: _Where = None,
    as_json: AsJson = False,
) -> None:
    """List a customer's events by id, with every revision."""
    engine = open_engine()
    which = given(event_id=event_id, meter=meter, since=since, before=before, where=where)
    events = every_item(
        lambda after: list_events(engine, customer, **which, after=after, limit=PAGE_SIZE_MAX)
    )
    fields = ["id", "revision", "meter", "time", "value", "subscription", "state", "reason"]
    fields.append("properties")
    print_list(events, fields, as_json, right=["revision", "value"], empty="No events.")


@command("usage breakdown")
def breakdown(
    subscription: str,
    meter: str | None = None,
    by: Annotated[
        list[str] | None, typer.Option(help="A property; by default the meter's dimensions.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="In the period meant; by default the latest.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Break a subscription's usage down by its events' properties."""
    found = break_usage_down(open_engine(), subscription, meter=meter, by=by or (), at=at)
    if as_json:
        print_json(found)
        return
    say(f"From {plain(found.period_start)} until {plain(found.period_end)}.")
    if not found.meters:
        say("None of its meters has dimensions; name a property with --by.")
    for each in found.meters:
        say(f"\n{each.meter}" + (", only the greatest:" if each.has_more else ":"))
        rows = ([*group.properties.values(), group.quantity] for group in each.groups)
        print_table([*each.by, "Quantity"], rows, right=["Quantity"], empty="No usage.")


@command("usage parked")
def parked(customer: str | None = None, as_json: AsJson = False) -> None:
    """List events that no subscription takes yet. They are billed once one does."""
    engine = open_engine()
    events = every_item(
        lambda after: list_parked(engine, customer=customer, after=after, limit=PAGE_SIZE_MAX)
    )
    fields = ["customer", "id", "meter", "time", "value", "reason", "properties"]
    print_list(events, fields, as_json, right=["value"], empty="Nothing is parked.")


@command("usage void")
def void(customer: str, event_ids: list[str], reason: _Reason, as_json: AsJson = False) -> None:
    """Take events off the bill. What was billed for them is credited on the next invoice."""
    _report(void_events(open_engine(), customer, event_ids, reason), "voided", as_json)


@command("usage replace")
def replace(
    customer: str,
    event_id: str,
    reason: _Reason,
    value: str | None = None,
    time: _Time = None,
    meter: str | None = None,
    subscription: str | None = None,
    properties: _Properties = None,
    no_properties: Annotated[bool, typer.Option("--no-properties", help="Remove all.")] = False,
    as_json: AsJson = False,
) -> None:
    """Correct an event. The difference is credited or charged on the next invoice."""
    changes = given(value=value, time=time, meter=meter, subscription=subscription)
    if properties and no_properties:
        raise InvalidInputError("Give either --property or --no-properties.")
    if properties or no_properties:
        changes["properties"] = read_pairs(properties or ())
    is_changed = replace_event(open_engine(), customer, event_id, changes, reason)
    _report(int(is_changed), "replaced", as_json)


@command("usage rejected")
def rejected(as_json: AsJson = False) -> None:
    """List malformed events that an application wrote in its own transaction."""
    engine = open_engine()
    events = every_item(lambda after: list_rejected(engine, after=after, limit=PAGE_SIZE_MAX))
    print_list(events, ["id", "reason", "event"], as_json, empty="Nothing was rejected.")


@command("usage discard-rejected")
def discard(
    ids: Annotated[list[int] | None, typer.Argument(help="From onerater usage rejected.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Discard all of them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Discard rejected events, once they have been sent again or are not wanted."""
    if everything == bool(ids):
        raise InvalidInputError("Give either ids from onerater usage rejected, or --all.")
    _report(discard_rejected(open_engine(), ids or None), "discarded", as_json)


def _report(count: int, verb: str, as_json: bool) -> None:
    if as_json:
        print_json({"changed": count})
    else:
        say(f"Events {verb}: {count}.")
