"""Contracts as forms. Seats are 10.00, envelopes 0.01, SMS 0.09, and there is no tax."""

import pytest

from onerater.rating.price_keys import PriceKeys
from onerater.subscriptions.contract import Contract, PhaseTerms
from onerater.subscriptions.contract_file import read_contract
from tests.console.deals import EVERYTHING, open_shop
from tests.console.visitor import Visitor
from tests.contracts.shorthand import first, phase, totals_until, view

ONE, TWO = "phases.1.", "phases.2."
BEGUN = {"subscription": "acme-team", f"{ONE}start": "2026-04-01", f"{ONE}plan": "team"}


@pytest.fixture
def shop(books):
    return open_shop(books)


@pytest.fixture
def finance(shop):
    return Visitor(shop.engine).join()


def at(place, **values):
    return {place + leaf: value for leaf, value in values.items()}


def with_rows(visitor, shown, *places, verb="add"):
    """Presses the buttons that add these rows, each of which must be on the page by then."""
    for place in places:
        [button] = shown.tree.xpath("//button[@value = $step]", step=f"{verb}:{place}")
        assert button.get("name") == "step"
        shown = visitor.press(shown, "Preview", step=button.get("value"))
    return shown


def new(visitor, *places):
    return with_rows(visitor, visitor.open("/contract/new", customer="acme"), *places)


def amending(visitor, *places):
    return with_rows(visitor, visitor.open("/subscription/contract", id="acme-team"), *places)


def faults(shown):
    """What is written beside fields and under groups' titles, by their names."""
    assert shown.status in (409, 422), shown.text
    return {
        (each.get("id") or each.getparent().get("id"))
        .removeprefix("field-")
        .removesuffix("-help"): (each.text_content())
        for each in shown.tree.find_class("wrong")
    }


def test_a_contract_is_entered_previewed_and_billed(shop, finance):
    rows = ["addons.1.", "usage.1.", "usage.1.tiers.1.", "usage.1.tiers.2.", "usage.2."]
    rows += ["discounts.1.", "minimum.1.", "prepaid.1."]
    form = new(finance, *(ONE + row for row in rows), TWO)
    typed = BEGUN | at(ONE, seats="20", seat_price="7.00") | at(TWO, start="2026-05-01", seats="30")
    typed |= at(f"{ONE}addons.1.", name="sso", count="1", price="100.00")
    typed |= at(f"{ONE}usage.1.", meter="envelopes", model="graduated")
    typed |= at(f"{ONE}usage.1.tiers.1.", up_to="1000", price="0.10")
    typed |= at(f"{ONE}usage.1.tiers.2.", price="0.05")
    typed |= at(f"{ONE}usage.2.", meter="sms", unit_rates="country=DE: 0.07\r\ncountry=FR: 0.08")
    typed |= at(f"{ONE}discounts.1.", value="20") | at(f"{ONE}minimum.1.", amount="300")
    typed |= at(f"{ONE}prepaid.1.", amount="50")
    preview = finance.press(form, "Preview", **typed)
    # (20 x 7 + 100) less 20%.
    assert "Total€192.00" in preview.text
    assert "From 1 May 2026 Phase 2" in preview.text
    assert shop.sql("SELECT id FROM subscriptions") == []
    assert "The contract is entered" in finance.press(preview, "Create subscription").text

    shop.sweep("2026-04-01")
    shop.move_to("2026-04-20")
    shop.use(3000, "2026-04-10")
    shop.use(1000, "2026-04-11", meter="sms", properties={"country": "DE"})
    finance.sign_in()
    page = finance.open("/subscription", id="acme-team")
    # (100 + 100 + 70) less 20%.
    assert "€216.00 of €300.00" in page.text
    assert "€84.00 is billed as a shortfall" in page.text
    assert "Prepaid credit Grants €50.00" in page.text
    # (30 x 7 + 100) less 20%, and the minimum less the credit.
    assert totals_until(shop, "2026-05-01") == ["192.00", "498.00"]
    finance.sign_in()
    rows = finance.open("/invoice", id="INV-000002").tree.xpath("//table[@class = 'lines']//tr")
    figures = [[cell.text for cell in row.find_class("number")] for row in rows[-2:]]
    assert figures == [[None, None, "€84.00"], [None, None, "−€50.00"]]


def test_billing_days_the_term_and_pauses_are_entered(shop, finance):
    typed = BEGUN | at(ONE, start="2026-04-16", seats="10", seat_price="10.00")
    typed |= at("", bill_on_first_of_month="true", fees_in_arrears="true", po_number="7")
    typed |= at("", committed_until="2026-07-01", months="3", uplift_percent="10", notice_days="30")
    typed |= at("pauses.1.", start="2026-05-01", end="2026-05-31")
    page = finance.confirm(new(finance, "pauses.1."), "Create subscription", **typed)
    assert "Committed through30 Jun 2026" in page.text
    assert "Last day for notice31 May 2026" in page.text
    # Half of April, one day of May, June, and July after the uplift.
    assert totals_until(shop, "2026-08-01") == ["50.00", "3.23", "100.00", "110.00"]


def test_amending_loses_nothing_that_the_file_had(shop, finance):
    shop.contract(EVERYTHING)
    before = view(shop).file.as_written()
    assert "as it was" in finance.confirm(amending(finance), "Save contract").text

    # Touching every phase and usage price has them all read from their fields.
    typed = at(ONE, seats="21") | at(TWO, seats="41") | at(f"{TWO}usage.1.", price="0.08")
    typed |= at(f"{ONE}usage.1.", included="1") | at(f"{ONE}usage.2.", included_per_seat="11")
    finance.confirm(amending(finance), "Save contract", **typed)
    one, two = before["phases"]
    one["seats"], two["seats"], two["usage"]["sms"]["price"] = 21, 41, "0.08"
    one["usage"]["envelopes"]["included"], one["usage"]["sms"]["included_per_seat"] = "1", "11"
    one["minimum"] |= {"per": "period", "counts": "usage"}
    before["renewal"]["months"] = 12
    after = view(shop).file.as_written()
    for written in (before, after):
        written["phases"][0]["usage"]["sms"]["rates"].sort(key=lambda rate: str(rate["where"]))
        written["phases"][1]["clear"].sort()
    assert after == before


def test_the_contract_that_is_amended_above_has_every_key(shop):
    """A new key needs a field, or amending would drop it."""
    shop.contract(EVERYTHING)
    written = view(shop).file.as_written()
    prices = [keys for each in written["phases"] for keys in each["usage"].values()]
    assert written.keys() == Contract.model_fields.keys()
    assert set().union(*written["phases"]) == PhaseTerms.model_fields.keys()
    rates = [rate for keys in prices for rate in keys.get("rates", ())]
    assert set().union(*prices, *rates) == {*PriceKeys.model_fields, "where"}


def test_an_untouched_price_keeps_the_order_of_its_rates(shop, finance):
    shop.contract(EVERYTHING)
    before = view(shop).file.phases[0].usage
    finance.confirm(amending(finance), "Save contract", **at(ONE, seats="21"))
    assert view(shop).file.phases[0].usage == before


def test_a_later_phase_shows_what_it_inherits_and_keeps_or_ends_it(shop, finance):
    terms = 'addons = { sso = 1 }\ndiscounts = [{ percent = "10", on = "fees" }]'
    shop.contract(first(terms, 'minimum = { amount = "500.00" }'))
    form = amending(finance, TWO)
    for words in ("Carried over: 10", "Add-on sso: 1", "10% off fees", "At least 500.00 EUR"):
        assert words in form.text
    assert form.tree.xpath("//*[@autofocus]/@name") == [f"{TWO}start"]

    form = with_rows(finance, form, f"{TWO}addons.1.", f"{TWO}discounts.1.", "phases.3.")
    form = with_rows(finance, form, "phases.3.", verb="remove")
    typed = at(TWO, start="2026-05-01", **{"clear:minimum": "true"})
    typed |= at(f"{TWO}addons.2.", name="support", count="1")
    typed |= at(f"{TWO}discounts.2.", value="11", kind="amount", on="fees")
    finance.confirm(form, "Save contract", **typed)
    # 250 less 10%; then 290 less 10% less 11, with April's minimum and not with May's.
    assert totals_until(shop, "2026-06-01") == ["225.00", "750.00", "250.00"]


def test_faults_stand_beside_their_fields_in_the_forms_words(shop, finance):
    usage, tier, rate = f"{ONE}usage.1.", f"{ONE}usage.1.tiers.1.", f"{ONE}usage.1.rates.1."
    shop.subscribe("taken")
    sms, volume = at(usage, meter="sms"), at(usage, meter="sms", model="volume")
    for rows, typed, name, words in [
        ([], {"subscription": "taken"}, "subscription", "A subscription has this id"),
        ([], at(ONE, seats="2.5"), f"{ONE}seats", "Write a whole number."),
        ([], at(ONE, seat_price="7,00"), f"{ONE}seat_price", "Write a plain number"),
        ([], {"spend_threshold": "1.005"}, None, "decimal"),
        ([], {"months": "12"}, "months", "ill in Committed until"),
        ([], {"notice_days": "12"}, "months", "Say for how long"),
        ([], {"committed_until": "2026-01-01"}, "committed_until", "must be after the first"),
        ([TWO], at(TWO, start="2026-03-01"), f"{TWO}start", "This must be after"),
        (["pauses.1."], at("pauses.1.", start="2020-01-01"), "pauses.1.start", "not be before"),
        ([f"{ONE}discounts.1."], at(ONE, **{"discounts.1.value": "120"}), None, "100"),
        ([f"{ONE}minimum.1."], at(ONE, **{"minimum.1.amount": "1.005"}), None, "decimals"),
        ([usage], sms, usage, "Fill in what changes"),
        ([usage], sms | at(usage, model="package", price="1"), f"{usage}size", "Fill this in."),
        ([usage], sms | at(usage, unit_rates="country=DE: x"), None, "Rate 1: Write a plain"),
        ([usage], sms | at(usage, unit_rates="colour=red: 1"), None, "no such dimension"),
        ([usage, tier], volume | at(tier, price="1", up_to="5"), None, "no upper end"),
        ([usage, tier], sms | at(usage, model="unit") | at(tier, price="1"), tier, "does not fit"),
        ([usage, rate], sms | at(rate, where="country=DE"), f"{rate}price", "Fill this in."),
    ]:
        shown = finance.press(new(finance, *rows), "Preview", **BEGUN | typed)
        name = name or list(typed)[-1]
        assert list(faults(shown)) == [name], shown.text[:400]
        assert words in faults(shown)[name]
        assert "phases[" not in shown.text
        assert {each: shown.value(each) for each in typed} == typed
    assert shop.sql("SELECT id FROM contracts") == []


def test_a_correction_and_a_lowering_each_need_their_consent(shop, finance):
    shop.contract("committed_until = 2026-07-01" + first())
    shop.sweep("2026-04-01T01:00")
    shown = finance.press(amending(finance), "Preview", **at(ONE, seats="8"))
    assert "reprices time that is billed" in faults(shown)["correct"]
    assert "--" not in shown.text
    shown = finance.press(shown, "Preview", correct="true")
    assert "60.00 EUR" in faults(shown)["rest_of_term"]
    assert "--" not in shown.text
    preview = finance.press(shown, "Preview", rest_of_term="waive")
    assert "This is a correction" in preview.text
    finance.press(preview, "Save contract")
    assert totals_until(shop, "2026-05-01") == ["100.00", "-20.00", "80.00"]


def test_cancelling_inside_the_term_asks_beside_its_field(shop, finance):
    shop.contract("committed_until = 2026-07-01" + first())
    shop.sweep()
    shown = finance.press(finance.open("/subscription/cancel", id="acme-team"), "Preview")
    assert "200.00 EUR" in faults(shown)["rest_of_term"]
    assert "--" not in shown.text


def test_a_subscription_is_given_a_contract_whose_add_on_later_ends(shop, finance):
    shop.subscribe(seats=10)
    shop.sweep()
    form = amending(finance, f"{ONE}addons.1.")
    assert form.value(f"{ONE}start") == "2026-05-01"
    form = finance.press(
        form, "Add a phase after phase 1", **at(f"{ONE}addons.1.", name="sso", count="2")
    )
    assert form.value(f"{TWO}clear:addons.sso") is None
    typed = at(TWO, start="2026-06-01", **{"clear:addons.sso": "true"})
    finance.confirm(form, "Save contract", **typed)
    assert totals_until(shop, "2026-06-01") == ["100.00", "400.00", "100.00"]


@pytest.mark.parametrize("is_previewed_first", [False, True])
def test_a_colleagues_newer_version_is_shown_and_kept(shop, finance, is_previewed_first):
    shop.contract(first())
    typed = at(TWO, start="2026-07-01", seats="30") | at(ONE, seats="11") | {"po_number": "mine"}
    form = amending(finance, TWO)
    form = finance.press(form, "Preview", **typed) if is_previewed_first else form
    shop.contract(first(seats=12) + phase("2026-06-01", "seats = 20"))
    shown = finance.press(form, "Save contract" if is_previewed_first else "Preview", **typed)
    assert shown.status == 409
    assert "changed the phase from 2026-04-01, the phase from 2026-06-01." in shown.text
    assert "except those to the phase from 2026-04-01" in shown.text
    assert view(shop).version == 2

    finance.confirm(shown, "Save contract")
    assert [each.seats for each in view(shop).file.phases] == [12, 20, 30]
    assert view(shop).file.po_number == "mine"


def test_stripes_subscription_is_offered_only_usage_terms(stripe_books):
    books = open_shop(stripe_books)
    books.subscribe_in_stripe(seats=2)
    finance = Visitor(books.engine).join()
    form = amending(finance, f"{ONE}discounts.1.", f"{ONE}minimum.1.")
    assert not [words for words in ("Seats", "Add add-on", "Add pause") if words in form.text]
    typed = at(ONE, start="2026-04-01", **{"discounts.1.value": "50", "minimum.1.amount": "20"})
    finance.confirm(form, "Save contract", **typed)
    books.use(3000, "2026-04-01T12:00")
    books.work("2026-05-01T03:00")
    # Half of 30.00, and a shortfall of 5.00.
    assert books.billed("usage") == 20


def test_a_reader_sees_and_downloads_contracts_and_changes_none(shop, finance):
    shop.contract(EVERYTHING)
    action, values = finance.press(amending(finance), "Preview", po_number="x").form(
        "Save contract"
    )
    reader = Visitor(shop.engine).join("reader", "read_only")
    listed = reader.follow(reader.open("/subscriptions").link("Contracts"))
    assert "Acme Logistics GmbH onerater 31 Mar 2027 30 Jan 2027 1" in listed.text
    assert read_contract(reader.http.get(listed.link("Download")).content) == view(shop).file
    page = reader.follow(listed.link("acme-team"))
    assert "envelopes: graduated tiers in EUR: 0.02 up to 1,000, 0.01 plus 5 flat" in page.text
    assert "Amend" not in page.text
    assert reader.open("/contract/new", customer="acme").status == 403
    own = listed.tree.xpath("//input[@name = 'csrf']/@value")[0]
    assert reader.http.post(action, data=values | {"csrf": own}).status_code == 403
    assert view(shop).version == 1
