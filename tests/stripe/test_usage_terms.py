"""Discounts, minimums, prepaid credit and rates reach Stripe's invoices as net lines."""

from decimal import Decimal

import psycopg
import pytest

from onerater.audit.run import audit
from onerater.core.db.migrate import MIGRATIONS
from onerater.explain.lines import explain_line
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.to_stripe import move_to_stripe
from onerater.restore.stripe_usage import adopt_tags, release_usage
from onerater.sandbox.simulator import Fault
from onerater.stripe.handover.reoffer import reoffer_usage
from tests.books import METERS, plan
from tests.prepaid.shorthand import correct, grant, remaining
from tests.stripe.test_moves import NAME, run_to
from tests.stripe.test_restore import losing_everything_since_now
from tests.stripe.test_tax_and_settings import with_stripe_tax
from tests.stripe_books import either_way

WITH_SMS = METERS + 'sms = { aggregation = "sum", dimensions = ["country", "route"] }\n'
MINIMUM = 'minimum = { amount = "2000.00" }\n'
DISCOUNT = 'discounts = [{ percent = "20", on = "usage" }]\n'
RATES = """model = "unit", price = "0.09", included = 100, included_per_seat = 10, rates = [
    { where = { country = "DE" }, model = "unit", price = "0.07" },
    { where = { country = "DE", route = "premium" }, model = "unit", price = "0.12" }]"""
ADD_LINES = "/v1/invoices/*/add_lines"

either_tax = pytest.mark.parametrize("is_taxed", [False, True], ids=["plain", "stripe_tax"])


@pytest.fixture
def books(stripe_books):
    """Envelopes and SMS cost 1 each, and no account takes a negative line."""
    stripe_books.catalog(plan(envelopes="1.00", sms="1.00"), meters=WITH_SMS)
    stripe_books.sim.refuse_lines(lambda line: line.get("amount", 0) < 0)
    return stripe_books


def sign(books, terms, **consent):
    books.contract(f"[[phases]]\nstart = 2026-04-01\n{terms}", **consent)


def start(books, terms="", is_taxed=False, **more):
    stripe_id = with_stripe_tax(books, **more) if is_taxed else books.subscribe_in_stripe(**more)
    if terms:
        sign(books, terms)
    return stripe_id


def sent(books):
    """Our lines on each of Stripe's invoices that has any, then our credit notes, by its books."""
    documents = [
        [
            f"{Decimal(line['amount']).scaleb(-2):f}"
            for line in invoice["lines"]["data"]
            if line["parent"]["invoice_item_details"]
        ]
        for invoice in books.sim.invoices()
        if invoice["status"] != "void"
    ]
    notes = books.sim.request("GET", "/v1/credit_notes", limit=100)["data"][::-1]
    given = [f"{-Decimal(note['subtotal']).scaleb(-2):f}" for note in notes]
    return [*filter(None, documents), *given]


def assert_explained(books):
    for invoice in books.invoices():
        for line in invoice.lines:
            if line.kind == "usage":
                assert (
                    line.type in ("usage_discount", "shortfall", "prepaid_draw")
                    or explain_line(books.engine, invoice.number, line.position).agrees
                )  # TMP


@either_tax
def test_late_usage_under_a_minimum_costs_nothing_until_it_passes_it(books, is_taxed):
    start(books, MINIMUM, is_taxed)
    books.use(800, "2026-04-01")
    books.use(700, "2026-04-01", meter="sms")
    books.move_to("2026-05-02")
    for month, late in (("05", 300), ("06", 400)):
        books.use(late, "2026-04-02")
        books.use(2000, f"2026-{month}-01T12:00:00Z")
        books.move_to(f"2026-{int(month) + 1:02}-02")
    assert sent(books) == [
        ["800.00", "700.00", "500.00"],
        ["0.00", "0.00", "2000.00"],
        ["200.00", "0.00", "2000.00"],
    ]
    assert books.totals()[1] == ("2412.00" if is_taxed else "2010.00")
    assert_explained(books)
    books.assert_sound()


@either_tax
def test_a_discount_comes_off_the_usage_and_the_shortfall_follows_it(books, is_taxed):
    start(books, DISCOUNT + MINIMUM, is_taxed)
    books.use(2400, "2026-04-01")
    books.move_to("2026-05-02")
    assert [(x.type, x.amount, x.description) for x in books.lines("usage")] == [
        (
            "usage",
            "1920.00",
            "envelopes: 2400 (2400.00, less 480.00 of this period's discounts and credits)",
        ),
        (
            "usage_discount",
            "0.00",
            "Discount on usage (-480.00, of which 480.00 is taken off this period's charges)",
        ),
        ("shortfall", "80.00", "Shortfall to the minimum"),
    ]
    assert books.totals()[-1] == ("2412.00" if is_taxed else "2010.00")
    assert_explained(books)
    books.assert_sound()


def test_the_shortfall_of_a_phase_goes_with_its_last_period(books):
    start(
        books,
        'minimum = { amount = "3000.00", per = "phase" }\n'
        '[[phases]]\nstart = 2026-07-01\nclear = ["minimum"]',
    )
    for month in (4, 5, 6):
        books.use(900, f"2026-{month:02}-01")
        books.move_to(f"2026-{month + 1:02}-02")
    assert sent(books) == [["900.00"], ["900.00"], ["900.00", "300.00"]]
    books.assert_sound()


@either_tax
def test_a_grant_pays_for_usage_and_takes_a_correction_back(books, is_taxed):
    start(books, is_taxed=is_taxed)
    grant(books)
    books.use(600, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    books.use(700, "2026-05-02")
    books.move_to("2026-06-02")
    correct(books, "wrong", 100, "2026-04-01")
    books.move_to("2026-07-02")
    assert sent(books) == [["0.00", "0.00"], ["300.00", "0.00"], ["0.00", "0.00"]]
    assert remaining(books) == ["500.00"]
    books.assert_sound()


@either_tax
def test_each_rate_has_its_line_and_usage_that_changes_rate_needs_no_credit_note(books, is_taxed):
    books.catalog(plan(sms=RATES), meters=WITH_SMS)
    start(books, is_taxed=is_taxed, seats=5)
    use_sms(books, 1000, "DE", id="wrong")
    use_sms(books, 50, "DE", route="premium")
    use_sms(books, 400, "FR")
    books.move_to("2026-05-02")
    books.void("wrong")
    use_sms(books, 1000, "FR", id="right")
    books.move_to("2026-06-02")
    assert sent(books) == [["22.50", "70.00", "6.00"], ["20.00", "0.00"]]
    # Its own two lines have only 42.50 left, so the rest comes from the one that was set off.
    books.void("right")
    books.move_to("2026-07-02")
    assert sorted(sent(books)[2:]) == ["-20.00", "-22.50", "-47.50"]
    assert_explained(books)
    books.assert_sound()


def use_sms(books, count, country, time="2026-04-01", route=None, **more):
    properties = {"country": country} | ({"route": route} if route else {})
    books.use(count, time, meter="sms", properties=properties, **more)


@either_tax
def test_only_what_is_negative_overall_is_a_credit_note_with_the_lines_tax(books, is_taxed):
    start(books, DISCOUNT, is_taxed)
    books.use(1000, "2026-04-01")
    books.use(500, "2026-04-01", meter="sms", id="wrong")
    books.move_to("2026-05-02")
    books.void("wrong")
    books.move_to("2026-06-02")
    assert sent(books) == [["800.00", "400.00", "0.00"], ["0.00"], "-400.00"]
    [note] = books.invoices(kind="credit_note")
    assert note.total == ("-480.00" if is_taxed else "-400.00")
    assert [each.position for each in note.lines[0].corrects] == [3]
    assert_explained(books)
    books.assert_sound()


def test_a_discount_that_is_agreed_afterwards_is_credited_from_the_largest_lines(books):
    start(books)
    books.use(100, "2026-04-01")
    books.use(900, "2026-04-01", meter="sms")
    books.move_to("2026-05-02")
    sign(books, DISCOUNT, correct=True)
    books.work("2026-06-02")
    assert sent(books) == [["100.00", "900.00"], "-200.00"]
    assert_explained(books)
    books.assert_sound()


def test_what_a_person_has_credited_of_a_net_line_is_not_given_again(books):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01", id="wrong")
    books.move_to("2026-05-02")
    invoice = books.sim.invoices()[-1]
    line = {"type": "invoice_line_item", "invoice_line_item": invoice["lines"]["data"][1]["id"]}
    lines = [line | {"amount": 30000}]
    books.in_stripe(
        "POST", "/v1/credit_notes", invoice=invoice["id"], lines=lines, credit_amount=30000
    )
    books.void("wrong")
    books.move_to("2026-06-02")
    assert sent(books) == [["800.00", "0.00"], ["0.00"], "-300.00", "-500.00"]
    books.assert_sound()


@pytest.mark.parametrize("refused", [0, 80000])
def test_whichever_line_is_refused_the_others_are_net(books, refused):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01")
    books.use(500, "2026-04-01", meter="sms")
    books.sim.refuse_lines(lambda line: line["amount"] == refused)
    books.move_to("2026-05-02")
    assert sent(books) == [["400.00", "0.00"] if refused else ["800.00", "400.00"]]
    books.sim.refuse_lines(None)
    books.move_to("2026-06-02")
    assert sent(books)[1:] == [["800.00" if refused else "0.00"]]
    books.assert_sound()


@either_way
@pytest.mark.parametrize(
    "fault",
    [Fault("server_error", "partial"), Fault("drop", "full"), Fault("server_error", "none")],
    ids=lambda fault: fault.effect,
)
def test_a_call_that_is_cut_short_doubles_and_loses_nothing(books, fault):
    start(books, DISCOUNT + MINIMUM, is_taxed=True)
    grant(books, "500")
    books.use(1500, "2026-04-01")
    books.use(500, "2026-04-01", meter="sms")
    books.sim.fail_next(fault, "POST", ADD_LINES)
    books.move_to("2026-05-02")
    books.use(2500, "2026-05-02")
    books.work("2026-06-02")
    lines = [line for document in sent(books) for line in document]
    assert lines == ["900.00", "300.00", "0.00", "300.00", "0.00", "2000.00", "0.00"]
    books.assert_sound()


def test_rates_that_do_not_fit_the_renewal_follow_at_once_and_all_are_net(books):
    countries = [f"C{number:03}" for number in range(30)]
    rate = '{{ where = {{ country = "{}" }}, model = "unit", price = "0.03" }}'
    rates = ", ".join(map(rate.format, countries))
    books.catalog(plan(sms=f'model = "unit", price = "1", rates = [{rates}]'), meters=WITH_SMS)
    stripe_id = start(books, DISCOUNT)
    for country in countries:
        use_sms(books, 11, country)
    customer = books.sim.subscription(stripe_id)["customer"]
    for _ in range(230):
        item = {"customer": customer, "amount": 0, "currency": "eur"}
        books.sim.request("POST", "/v1/invoiceitems", **item)
    books.move_to("2026-05-02")
    assert (len(books.amounts("usage")), books.billed("usage")) == (20, Decimal("5.28"))
    books.work()
    assert (len(books.amounts("usage")), books.billed("usage")) == (31, Decimal("7.92"))
    books.assert_sound()


@either_tax
def test_a_shortfall_is_billed_with_no_usage_and_after_the_end(books, is_taxed):
    stripe_id = start(books, 'minimum = { amount = "310.00" }', is_taxed)
    books.move_to("2026-05-11")
    books.cancel_in_stripe(stripe_id)
    books.work()
    assert sent(books) == [["310.00"], ["100.00"]]
    books.assert_sound()


def test_a_voided_invoice_is_offered_again_net_and_draws_nothing_more(books):
    stripe_id = start(books, DISCOUNT)
    grant(books, "300")
    books.sim.set_card(books.sim.subscription(stripe_id)["customer"], "declining")
    books.use(1000, "2026-04-01")
    books.move_to("2026-05-02")
    invoice = books.sim.invoices()[-1]["id"]
    books.in_stripe("POST", f"/v1/invoices/{invoice}/void")
    assert books.findings()["stripe_usage_voided"].amount == 500
    books.sim.set_card(books.sim.subscription(stripe_id)["customer"], "good")
    assert reoffer_usage(books.engine, invoice).amount == "500.00"
    books.move_to("2026-06-02")
    assert (sent(books), remaining(books)) == ([["500.00", "0.00", "0.00"]], ["0.00"])
    books.assert_sound()


def test_a_net_line_that_waits_through_a_move_is_net_on_our_invoice(books):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01", id="wrong")
    books.sim.refuse_lines(lambda line: line["amount"] > 0)
    books.move_to("2026-05-02")
    move_from_stripe(books.engine, NAME)
    run_to(books, "2026-06-02")
    assert books.amounts("usage", issuer="onerater") == ["800.00"]
    books.void("wrong")
    run_to(books, "2026-07-02")
    assert books.billed("usage") == 0
    assert_explained(books)
    books.assert_sound()


def test_a_period_that_we_billed_is_corrected_net_once_stripe_has_it(books):
    books.customer(stripe_customer_id=books.sim.create_customer())
    sign(books, f'plan = "team"\n{DISCOUNT}')
    books.use(1000, "2026-04-01")
    books.use(500, "2026-04-01", id="wrong")
    books.sweep("2026-05-02")
    move_to_stripe(books.engine, NAME)
    books.void("wrong")
    run_to(books, "2026-06-02")
    [note] = books.invoices(kind="credit_note")
    assert (note.issuer, note.total, books.billed("usage")) == ("onerater", "-400.00", 800)
    assert_explained(books)
    books.assert_sound()


def test_a_net_line_that_is_edited_is_a_finding_for_the_difference(books):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01")
    books.move_to("2026-05-01T00:30:00Z")
    items = books.sim.request("GET", "/v1/invoiceitems")["data"]
    [net] = [item["id"] for item in items if item["amount"]]
    books.in_stripe("POST", f"/v1/invoiceitems/{net}", amount=100_000)
    books.move_to("2026-05-02")
    assert books.findings()["stripe_line_edited"].amount == 200


@pytest.mark.parametrize("lost", [None, 0, 80000])
def test_a_restore_rebuilds_the_period_from_whichever_lines_arrived(books, create_database, lost):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01")
    books.use(500, "2026-04-01", meter="sms")
    books.sim.refuse_lines(lambda line: line["amount"] == lost)
    with losing_everything_since_now(books, create_database):
        books.move_to("2026-05-02")
    books.sim.refuse_lines(None)
    books.reconcile()
    adopt_tags(books.engine)
    assert release_usage(books.engine).subscriptions == [NAME]
    books.work("2026-06-02")
    assert sorted(books.usage_in_stripe()) == ["0.00", "400.00", "800.00"]
    books.assert_sound()
    books.engine.close()


def test_usage_is_not_released_while_its_contract_is_still_lost(books, create_database):
    start(books)
    books.use(1000, "2026-04-01")
    with losing_everything_since_now(books, create_database):
        sign(books, DISCOUNT)
        books.move_to("2026-05-02")
    books.reconcile()
    adopt_tags(books.engine)
    assert "latest contract" in release_usage(books.engine).refused[NAME]
    sign(books, DISCOUNT)
    assert release_usage(books.engine).subscriptions == [NAME]
    books.work("2026-06-02")
    assert sent(books) == [["800.00", "0.00"]]
    books.engine.close()


def coupon(books, percent):
    terms = {"duration": "forever", "percent_off": percent}
    return [{"coupon": books.sim.request("POST", "/v1/coupons", **terms)["id"]}]


@pytest.mark.parametrize(("terms", "total"), [(DISCOUNT, "805.00"), ("", "505.00")])
def test_stripes_coupon_leaves_alone_what_a_contract_discounts(books, terms, total):
    books.catalog(plan(envelopes="1.00", more="discountable = true"), meters=WITH_SMS)
    start(books, terms, discounts=coupon(books, 50))
    books.use(1000, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals()[-1] == total


ON_ALL = 'minimum = { amount = "500.00", counts = "all" }'


@either_tax
def test_a_minimum_counts_stripes_fees_after_its_coupons_and_without_tax(books, is_taxed):
    start(books, ON_ALL, is_taxed, seats=10, discounts=coupon(books, 25))
    books.use(100, "2026-04-01")
    books.move_to("2026-05-02")
    assert sent(books) == [["100.00", "325.00"]]
    assert_explained(books)
    books.assert_sound()


def test_a_minimum_on_usage_does_not_wait_because_another_phase_counts_fees(books):
    stripe_id = start(books, f"{MINIMUM}[[phases]]\nstart = 2026-09-01\n{ON_ALL}", seats=10)
    books.use(100, "2026-04-01")
    books.move_to("2026-04-16")
    books.change_in_stripe(stripe_id, seats=20)
    books.work("2026-05-01T00:30:00Z")
    assert books.usage_in_stripe() == ["100.00", "1900.00"]


def test_a_shortfall_waits_for_prorations_on_the_renewal_but_usage_does_not(books):
    stripe_id = start(books, ON_ALL, seats=10)
    grant(books, "30")
    books.use(100, "2026-04-01")
    books.move_to("2026-04-16")
    books.change_in_stripe(stripe_id, seats=20)
    books.work("2026-05-01T00:30:00Z")
    assert (books.usage_in_stripe(), audit(books.engine).violations) == (["70.00", "0.00"], [])
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["70.00", "0.00", "250.00", "300.00"]
    books.assert_sound()


def test_the_last_shortfall_waits_for_the_final_invoice_and_then_has_its_own(books):
    stripe_id = start(books, ON_ALL, seats=10)
    books.move_to("2026-04-16")
    books.change_in_stripe(stripe_id, seats=20)
    books.in_stripe("POST", f"/v1/subscriptions/{stripe_id}", cancel_at_period_end=True)
    books.work("2026-05-01T00:30:00Z")
    assert books.usage_in_stripe() == []
    books.work("2026-05-02")
    assert books.usage_in_stripe() == ["350.00"]
    books.assert_sound()


def test_fees_on_a_stopped_draft_are_not_waited_for_and_count_once_it_is_finalised(books):
    start(books, ON_ALL, seats=10)
    books.move_to("2026-05-01T00:30:00Z")
    stopped = books.sim.invoices()[-1]["id"]
    books.in_stripe("POST", f"/v1/invoices/{stopped}", auto_advance=False)
    books.work("2026-06-02")
    assert sent(books) == [["400.00"], ["500.00"]]
    books.in_stripe("POST", f"/v1/invoices/{stopped}/finalize", auto_advance=True)
    books.work("2026-07-02")
    assert sent(books)[2:] == [["400.00"], "-100.00"]
    books.assert_sound()


def test_copies_from_before_discounts_were_kept_by_line_share_theirs_out(books):
    start(books, seats=10, discounts=coupon(books, 25))
    text = (MIGRATIONS / "0029_stripe_terms.sql").read_text()
    backfill = text.partition("INSERT INTO stripe_line_reductions")[2].partition(";")[0]
    assert [tuple(row) for row in books.sql(backfill)] == [(1, 1, 25, 0)]


def test_a_subscription_that_is_imported_in_mid_period_has_its_fees_counted(books, cli):
    books.is_deaf = True
    books.subscribe_in_stripe(seats=10)
    books.move_to("2026-05-20")
    cli("stripe", "import")
    books.is_deaf = False
    sign(books, ON_ALL)
    books.work("2026-06-02")
    assert books.usage_in_stripe() == ["400.00"]
    books.assert_sound()


def test_the_schema_refuses_a_set_off_with_no_counterpart_and_the_audit_finds_one(books):
    start(books, DISCOUNT)
    books.use(1000, "2026-04-01")
    books.move_to("2026-05-02")
    copy = """
        INSERT INTO measurements (id, subscription, meter, period_start, period_end, part, quantity,
                                  amount, set_off, currency, watermark, rated_at)
        SELECT gen_random_uuid(), subscription, meter, period_start, period_end, 2, 0, 5, %s,
               currency, %s, rated_at FROM measurements WHERE stage = 'usage'
    """
    with pytest.raises(psycopg.IntegrityError, match="add up to zero"):
        books.sql(copy, [-5, 1])
    with pytest.raises(psycopg.IntegrityError, match="stays_within_its_line"):
        books.sql(copy, [-6, None])
    with pytest.raises(psycopg.IntegrityError, match="final"):
        books.sql("UPDATE measurements SET set_off = 0")
    books.sql(copy, [-5, None])
    found = {each.kind: each.amount for each in audit(books.engine).violations}
    assert found["audit_set_off_differs"] == "5.00"
