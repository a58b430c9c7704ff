"""Properties are kept by every way in, and are part of an event's content."""

import io
import json
from decimal import Decimal

import psycopg
import pytest

from onerater.client import Client, record_usage
from onerater.errors import InvalidInputError
from onerater.imports.usage import import_usage
from onerater.usage.inbox import drain_inbox
from onerater.usage.listing import list_events, list_parked
from tests.console.visitor import Visitor, serving
from tests.dimensions.shorthand import billed, sell, use, use_the_worked_case

EVENT = {"id": "e", "customer": "acme", "meter": "envelopes", "time": "2026-04-01T00:00:00Z"}
SENT = {"country": "DE", "parts": 2.0, "weight": 1.5, "test": False, "route": None, "note": ""}
KEPT = {"country": "DE", "parts": "2", "weight": "1.5", "test": "false"}
HEADER = "id,customer,meter,time,value"
ROW = "e,acme,envelopes,2026-04-01T00:00:00Z,1"


@pytest.fixture
def books(books):
    sell(books)
    books.subscribe(seats=5)
    return books


def kept(books):
    return [event.properties for event in list_events(books.engine, "acme").items]


def imported(books, *lines):
    return import_usage(books.engine, io.BytesIO("\n".join(lines).encode()))


def test_every_way_in_keeps_the_same_content(books, api, api_key, database_url):
    event = EVENT | {"value": 1, "properties": SENT}
    assert api.post("/v1/events", json=event).json()["accepted"] == 1
    assert api.post("/v1/events", json=[event, event]).json()["duplicate"] == 2
    assert imported(books, json.dumps(event)).duplicate == 1
    columns = "".join(f",properties.{name}" for name in SENT)
    assert imported(books, HEADER + columns, ROW + ",DE,2,1.5,false,,").duplicate == 1
    with psycopg.connect(database_url) as application:
        record_usage(application, **event)
        record_usage(application, **event | {"id": "f"})
    drain_inbox(books.engine)
    assert api.get("/v1/usage/rejected").json()["items"] == []
    with serving(books.engine) as url, Client(url, api_key) as client:
        client.record(**event)
        client.record(**event | {"id": "g"})
        client.flush()
        [meter] = client.usage_breakdown(
            "acme-team", by=["parts", "route"], at=EVENT["time"]
        ).meters
        assert [(g.properties, g.quantity) for g in meter.groups] == [
            ({"parts": "2", "route": None}, 3)
        ]
        assert [line.rate for line in client.usage_so_far("acme-team").lines] == ["country=DE"]
    assert kept(books) == [KEPT] * 3


@pytest.mark.parametrize(
    ("first", "second", "is_the_same"),
    [
        ({"a": "1", "b": "2"}, {"b": 2, "a": 1}, True),
        (
            {"a": 100.0, "b": Decimal("1E+2"), "c": Decimal("0.50")},
            {"a": "100", "b": 100, "c": "0.5"},
            True,
        ),
        (None, {}, True),
        ({"a": None}, None, True),
        ({"a": "1"}, {"a": "2"}, False),
        ({"a": "1"}, None, False),
        (None, {"a": "1"}, False),
    ],
)
def test_other_properties_are_other_content(books, first, second, is_the_same):
    books.use(1, "2026-04-02", id="e", properties=first)
    receipt = books.use(1, "2026-04-02", id="e", properties=second)
    assert (receipt.duplicate, len(receipt.rejected)) == (is_the_same, not is_the_same)


def test_bad_properties_reject_only_their_event(books, database_url):
    bad = [
        "DE",
        {"a": {"b": "c"}},
        {"a": ["b"]},
        {"a": float("nan")},
        {"a": "\0"},
        {"a": "\ud800"},
        {"": "a"},
        {"n" * 65: "a"},
        {"a": "v" * 501},
        {str(n): "a" for n in range(33)},
        dict.fromkeys("abcd", "v" * 500),
    ]
    with psycopg.connect(database_url) as application:
        for properties in bad:
            assert "propert" in books.use(1, "2026-04-02", properties=properties).rejected[0].reason
            with pytest.raises(InvalidInputError):
                record_usage(application, **EVENT, value=1, properties=properties)
    most = {f"{n:02}": "v" * 60 for n in range(32)}
    books.use(1, "2026-04-02", properties=most)
    assert kept(books) == [most]


def test_an_event_without_properties_stores_none(books):
    books.use(1, "2026-04-02", properties={})
    assert books.sql("SELECT properties IS NULL FROM events") == [(True,)]


def test_a_parked_event_keeps_them_when_it_is_taken_up(books):
    books.use(10, "2026-04-01", customer="new", properties={"country": "DE"})
    assert list_parked(books.engine).items[0].properties == {"country": "DE"}
    books.subscribe("new-team", "new")
    books.sweep("2026-05-02")
    assert billed(books) == [("country=DE", "10", "0.70")]


@pytest.mark.parametrize(
    "column",
    ["properties.country", "PROPERTIES.COUNTRY", "Properties Country", "properties_country"],
)
def test_a_column_is_read_in_the_catalogs_spelling(books, column):
    report = imported(books, f"{HEADER},{column},properties.userId,other", f"{ROW}, DE ,7,x")
    assert (kept(books), report.unknown_columns) == ([{"country": "DE", "userId": "7"}], ["other"])


@pytest.mark.parametrize(
    "column", ["country", "Property.Country", "propertis.country", "properties"]
)
def test_a_column_that_would_be_ignored_but_sets_the_price_refuses_the_file(books, column):
    with pytest.raises(InvalidInputError, match=r"column named properties\.country"):
        imported(books, f"{HEADER},{column}", f"{ROW},DE")
    assert kept(books) == []


def test_a_correction_keeps_them_unless_it_names_them(books, cli, api):
    use(books, 1, "2026-04-01", "DE premium")
    replace = ("usage", "replace", "acme", "e0001", "--reason", "wrong")
    cli(*replace, "--value", "2")
    cli(*replace, "--property", "country=FR")
    cli(*replace, "--no-properties")
    path = "/v1/customers/acme/events"
    api.post(f"{path}/e0001/replace", json={"reason": "wrong", "properties": {"n": 1, "t": True}})
    both = {"country": "DE", "route": "premium"}
    assert kept(books) == [both, both, {"country": "FR"}, {}, {"n": "1", "t": "true"}]
    assert "country=DE, route=premium" in cli("usage", "list", "acme").out
    assert len(cli("usage", "list", "acme", "--where", "country=DE", "--json").json) == 2
    assert len(api.get(path, params={"where": ["country=FR"]}).json()["items"]) == 1
    assert "as in country=DE" in cli(*replace, "--property", "FR", code=2).err


def test_usage_is_broken_down_for_any_period(books, cli, api):
    use_the_worked_case(books)
    use(books, 5, "2026-04-05")
    books.sweep("2026-05-03")
    use(books, 9, "2026-05-02", "US")

    def groups(**query):
        reply = api.get("/v1/subscriptions/acme-team/usage/breakdown", params=query)
        [meter] = reply.json()["meters"]
        return [(*group["properties"].values(), group["quantity"]) for group in meter["groups"]]

    assert groups() == [("US", None, "9")]
    assert groups(by="country", at="2026-04-30") == [("DE", "1050"), ("FR", "400"), (None, "5")]
    shown = cli("usage", "breakdown", "acme-team", "--at", "2026-04-01").out
    assert ["DE", "premium", "50"] in [line.split() for line in shown.splitlines()]
    for option, value in [("--at", "2026-03-01"), ("--at", "2026-07-01"), ("--meter", "calls")]:
        assert "acme-team" in cli("usage", "breakdown", "acme-team", option, value, code=None).err


def test_the_console_shows_and_corrects_them(books):
    use(books, 1000, "2026-04-01", "<b>DE</b> premium")
    console = Visitor(books.engine).join()
    page = console.open("/subscription", id="acme-team")
    assert "<b>DE</b> premium 1,000" in " ".join(
        console.follow(page.link("Breakdown")).tree.xpath("//td//text()")
    )
    events = console.open("/usage", customer="acme", where="route=premium")
    assert "country: <b>DE</b>, route: premium" in events.text
    form = console.follow(events.link("Correct"))
    console.press(form, "Correct event", properties="country=DE\r\nroute=premium\r\n", reason="tag")
    assert kept(books)[1] == {"country": "DE", "route": "premium"}
    shown = console.open("/subscription", id="acme-team").text
    assert "envelopes (country: DE, route: premium)" in shown
