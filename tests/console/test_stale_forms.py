from datetime import timedelta

import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.cancellation import Cancellation, cancel_subscription
from onerater.changes.holds import hold_subscription
from onerater.changes.terms import TermsChange, change_terms
from onerater.client import ApiError, Client
from onerater.core.activity import list_activity, record_activity
from onerater.findings.listing import list_findings
from onerater.subscriptions.customers import get_customer, update_customer
from onerater.subscriptions.views import get_subscription
from onerater.usage.corrections import replace_event, void_events
from onerater.usage.listing import list_events
from tests.books import plan
from tests.console.visitor import Visitor, serving


def change(books, **request):
    change_terms(books.engine, "acme-team", TermsChange(**request))


def terms(books):
    return [(term.plan, term.seats) for term in get_subscription(books.engine, "acme-team").terms]


def test_a_customer_is_not_saved_over_a_colleague_s_change(billed, operator):
    opened = operator.open("/customer/edit", id="acme")
    update_customer(billed.engine, "acme", {"email": "ap@acme.example", "vat_id": "DE136695976"})

    refused = operator.press(opened, "Save", po_number="PO-7")
    assert refused.status == 409
    assert "email was billing@acme.example and is now ap@acme.example" in refused.text
    assert "vat id was empty and is now DE136695976" in refused.text
    assert get_customer(billed.engine, "acme").po_number is None

    operator.press(refused, "Save")
    saved = get_customer(billed.engine, "acme")
    assert (saved.email, saved.vat_id, saved.po_number) == (
        "ap@acme.example",
        "DE136695976",
        "PO-7",
    )


def test_a_form_sent_back_for_a_mistake_still_knows_what_it_was_opened_on(billed, operator):
    mistaken = operator.press(operator.open("/customer/edit", id="acme"), "Save", country="xx")
    update_customer(billed.engine, "acme", {"email": None})
    assert "is now empty" in operator.press(mistaken, "Save", country="DE").text


@pytest.mark.parametrize(
    ("meanwhile", "said"),
    [
        (lambda e: replace_event(e, "acme", "e0001", {"value": 10}, "Typo"), "1000 and is now 10"),
        (lambda e: void_events(e, "acme", ["e0001"], "A test"), "voided was no and is now yes"),
    ],
)
@pytest.mark.parametrize(
    ("path", "button"), [("replace", "Correct event"), ("void", "Void events")]
)
def test_an_event_is_not_corrected_over_a_newer_correction(
    billed, operator, meanwhile, said, path, button
):
    opened = operator.open(f"/usage/{path}", customer="acme", event="e0001")
    meanwhile(billed.engine)
    before = list_events(billed.engine, "acme")
    assert said in operator.press(opened, button, time="2026-04-04", reason="Late").text
    assert list_events(billed.engine, "acme") == before


def test_a_subscription_is_not_changed_over_a_newer_change(billed, operator):
    opened = operator.open("/subscription/change", id="acme-team")
    change(billed, seats=30)
    refused = operator.press(opened, "Preview", seats="12")
    assert (refused.status, refused.value("seats")) == (409, "12")
    assert "seats was 10 and is now 30" in refused.text

    previewed = operator.press(refused, "Preview")
    cancel_subscription(billed.engine, "acme-team", Cancellation())
    assert "ends at was empty" in operator.press(previewed, "Change subscription").text
    assert terms(billed) == [("team", 10), ("team", 30)]


def test_a_colleague_s_newer_hold_is_not_released(billed, operator):
    hold_subscription(billed.engine, "acme-team", "Checking")
    opened = operator.open("/subscription/release", id="acme-team")
    hold_subscription(billed.engine, "acme-team", "In court")
    assert "hold was Checking and is now In court" in operator.press(opened, "Release").text
    assert get_subscription(billed.engine, "acme-team").set_aside == "held"


def test_a_write_off_is_not_repeated_from_a_form_opened_before_it(billed, operator):
    first, second = (operator.open("/invoice/write-off", id="INV-000001") for _ in range(2))
    operator.press(first, "Write off", amount="15")
    refused = operator.press(second, "Write off", amount="15")
    assert "amount due was 100.00 and is now 85.00" in refused.text
    assert billed.invoices()[0].amount_due == "85.00"
    assert "Amount due: 100.00 → 85.00" in operator.open("/activity").text


def test_a_price_is_not_agreed_over_a_colleague_s_newer_one(billed, operator):
    first, second = (operator.open("/customer/seat-price", id="acme") for _ in range(2))
    operator.confirm(first, "Agree price", seat_price="8")
    refused = operator.press(second, "Preview", seat_price="9")
    assert "(seats on team) was empty and is now 8 EUR a seat" in refused.text
    assert "The price is agreed" in operator.confirm(refused, "Agree price").text


def test_a_finding_that_grew_since_its_form_was_opened_is_not_dismissed(billed, operator):
    def park():
        billed.use(1, "2026-05-03", customer="unknown")
        refresh_findings(billed.engine)
        return list_findings(billed.engine).items

    [finding] = park()
    opened = operator.open("/finding/dismiss", id=finding.id)
    assert "1 event of envelopes" in opened.text
    park()
    refused = operator.press(opened, "Dismiss", reason="Only a test")
    assert "is now “2 events of envelopes" in refused.text
    assert len(list_findings(billed.engine).items) == 1
    operator.press(refused, "Dismiss")
    assert list_findings(billed.engine).items == []


@pytest.mark.parametrize("second", ["invoice", "charge"])
@pytest.mark.parametrize(
    ("first", "said"), [("invoice", "INV-000003 for 250.00 EUR"), ("charge", "Training, 1 × 250")]
)
def test_two_colleagues_do_not_both_bill_a_one_off(billed, operator, first, second, said):
    def previewed(kind):
        typed = {"description": "Training", "unit_price": "250"}
        if kind == "charge":
            form = operator.open("/subscription/charge", id="acme-team")
            return operator.press(form, "Preview", **typed), "Add charge"
        typed = {f"line1.{name}": value for name, value in typed.items()}
        form = operator.open("/customer/invoice", id="acme")
        return operator.press(form, "Preview", **typed), "Issue invoice"

    one, other = previewed(first), previewed(second)
    operator.press(*one)
    assert f"was empty and is now {said}" in operator.press(*other).text
    billed.sweep("2026-06-01")
    assert billed.amounts("adjustment") == ["250.00"]


def test_a_preview_that_no_longer_applies_is_shown_afresh(billed, operator):
    opened = operator.open("/subscription/change", id="acme-team")
    previewed = operator.press(opened, "Preview", seats="41", invoice_now="true")
    assert "Invoice raised now" in previewed.text and "€220.00" in previewed.text
    update_customer(billed.engine, "acme", {"tax_category": "standard", "tax_percent": 10})
    again = operator.press(previewed, "Change subscription")
    assert "total was 220.00 EUR and is now 249.10 EUR" in again.text
    assert len(billed.totals()) == 2

    billed.move_to(billed.engine.now() + timedelta(minutes=14))
    assert "Issued INV-000003" in operator.press(again, "Change subscription").text
    assert billed.totals()[2] == "249.10"


def test_the_preview_page_says_what_is_parked_and_what_waits(billed, operator):
    billed.use(5, "2026-05-08")
    opened = operator.open("/subscription/cancel", id="acme-team")
    shown = operator.press(opened, "Preview", ends="day", day="2026-05-05").text
    assert "1 event of envelopes, from 8 May 2026 to 8 May 2026, will be parked" in shown
    assert "Next invoice before€100.05 on 1 Jun 2026" in shown.replace("before ", "before")

    opened = operator.open("/subscription/new", customer="acme")
    shown = operator.press(opened, "Preview", id="old", plan="team", start="2026-01-01").text
    assert "Nothing is invoiced for now" in shown and "raised now" not in shown
    assert "also prices envelopes" in shown


@pytest.mark.parametrize(
    ("scheduled", "typed", "expected"),
    [
        ({"seats": 4}, {"plan": "plus", "when": "period_end"}, [("plus", 4)]),
        ({"plan": "plus"}, {"seats": "4", "when": "period_end"}, [("plus", 4)]),
        ({"seats": 4}, {"plan": "plus"}, [("plus", 10), ("plus", 4)]),
        ({"plan": "plus"}, {"seats": "12"}, [("team", 12), ("plus", 12)]),
        ({"seats": 4}, {"seats": "10", "when": "period_end"}, []),
    ],
)
def test_a_change_keeps_what_is_scheduled_unless_it_names_it(billed, scheduled, typed, expected):
    billed.catalog(plan(envelopes="0.01"), plan("plus", "20.00", envelopes="0.01"))
    change(billed, when="period_end", **scheduled)
    operator = Visitor(billed.engine).join()
    opened = operator.open("/subscription/change", id="acme-team")
    operator.confirm(opened, "Change subscription", **typed)
    assert terms(billed)[1:] == expected


@pytest.mark.parametrize(
    ("read", "method", "write", "first", "second", "said"),
    [
        ("customers/acme", "PATCH", "", {"city": "Ulm"}, {"city": "Hof"}, "now Ulm"),
        ("subscriptions/acme-team", "POST", "/change", {"seats": 3}, {"seats": 4}, "now 3"),
        (
            "customers/acme/events?event_id=e0001",
            "POST",
            "/e0001/replace",
            {"value": 3, "reason": "a"},
            {"value": 4, "reason": "b"},
            "was 1000 and is now 3",
        ),
    ],
)
def test_the_api_refuses_a_stale_etag(billed, api, read, method, write, first, second, said):
    etag = api.get(f"/v1/{read}").headers["etag"]
    path = f"/v1/{read.partition('?')[0]}{write}"
    assert api.request(method, path, json=first, headers={"If-Match": etag}).status_code == 200
    refused = api.request(method, path, json=second, headers={"If-Match": etag})
    assert (refused.status_code, refused.json()["code"]) == (412, "changed")
    assert said in refused.json()["detail"]
    assert api.request(method, path, json=second, headers={"If-Match": '"7"'}).status_code == 422
    assert api.request(method, path, json=second).status_code == 200


def test_the_client_confirms_previews_and_sends_etags(billed, api_key):
    with serving(billed.engine) as url, Client(url, api_key) as client:
        _, etag = client.get_subscription_for_update("acme-team")
        upgrade = {"seats": 41, "invoice_now": True}
        shown = client.change_subscription("acme-team", **upgrade, preview=True)
        billed.move_to(billed.engine.now() + timedelta(minutes=14))
        client.change_subscription("acme-team", **upgrade, confirm=shown.confirmation)
        assert billed.totals()[2] == str(shown.invoices[0].total) == "220.00"
        with pytest.raises(ApiError, match="seats was 10 and is now 41"):
            client.cancel_subscription("acme-team", if_match=etag)
        with pytest.raises(TypeError, match="preveiw"):
            client.cancel_subscription("acme-team", preveiw=True)

        _, etag = client.get_customer_for_update("acme")
        client.update_customer("acme", city="Ulm", if_match=etag)
        with pytest.raises(ApiError, match=r"city was .* and is now Ulm"):
            client.update_customer("acme", city="Hof", if_match=etag)

        new = {"customer": "acme", "plan": "team"}
        shown = client.preview_subscription("second", **new)
        created = client.create_subscription("second", **new, confirm=shown.confirmation)
        assert (created, shown.shared_meters) == (shown.subscription, ["envelopes"])


def test_activity_has_old_and_new_values_and_emptied_fields(billed, operator, cli):
    update_customer(billed.engine, "acme", {"email": None, "name": "Acme <b>"})
    change(billed, seats=4, when="period_end")
    cancel_subscription(billed.engine, "acme-team", Cancellation(when="2026-07-01"))
    replace_event(billed.engine, "acme", "e0001", {"value": 10}, "Typo")
    for shown in (cli("activity").out.lower(), operator.open("/activity").text.lower()):
        assert "email: billing@acme.example → empty" in shown
        assert "name: acme ltd → acme <b>" in shown
        assert "scheduled change: empty → 4 on team from" in shown
        assert "ends at: empty → " in shown
        assert "value: 1000 → 10" in shown
    updated = cli("activity", "--subject", "customer:acme", "--json").json[1]
    assert updated["changes"]["email"] == {"old": "billing@acme.example", "new": None}


def test_an_emptied_field_shows_in_activity_that_has_no_old_values(engine):
    with engine.db.transaction() as connection:
        record_activity(connection, engine, "customer updated", "customer:acme", email=None)
    assert list_activity(engine).items[0].summary() == ["email: empty"]
