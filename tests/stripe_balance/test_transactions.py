import psycopg
import pytest

from onerater.audit.run import audit
from onerater.sandbox.simulator import Fault
from onerater.stripe_balance.views import get_stripe_balance, list_transactions
from onerater.stripe_sync.reconcile import reconcile
from tests.currencies.shorthand import rate, worth
from tests.journal.reading import close, posted
from tests.stripe.test_account_trouble import use_key
from tests.stripe.test_restore import losing_everything_since_now
from tests.stripe_balance.shorthand import money, violations, wait

LISTED = "GET /v1/balance_transactions"


def paid_invoice(books, **more):
    """100.00, of which Stripe keeps 1.75."""
    return books.sim.invoices(subscription=books.subscribe_in_stripe(seats=10, **more))[0]


def refund(books, amount):
    [charge] = books.sim.request("GET", "/v1/charges")["data"]
    return books.in_stripe("POST", "/v1/refunds", charge=charge["id"], amount=amount)["id"]


@pytest.mark.parametrize("is_deaf", [False, True])
def test_a_payment_a_refund_and_a_dispute_are_each_counted_once(books, is_deaf):
    books.reconcile()
    books.is_deaf = is_deaf
    invoice = paid_invoice(books)
    books.sim.fail_refund(refund(books, 500))
    refund(books, 1000)
    dispute = books.sim.dispute(invoice["id"], 2000)
    books.sim.bill_fee(70)
    wait(books, 1)
    assert books.reconcile().balance_transactions == 6
    fees = {"stripe_fees": "17.45", "bad_debts": "10.00"}
    assert money(books) == fees | {"stripe_balance": "52.55", "receivables": "20.00"}
    books.sim.close_dispute(dispute, won=True)
    wait(books, 1)
    books.reconcile()
    assert books.reconcile(full=True).balance_transactions == 0
    assert money(books) == fees | {"stripe_balance": "72.55"}
    books.assert_sound()


def test_a_debit_is_in_the_balance_before_its_invoice_is_paid_and_leaves_if_it_fails(books):
    paid_invoice(books, card="failing_sepa")
    books.reconcile()
    assert money(books)["stripe_clearing"] == "-100.00"
    wait(books, 6)
    books.reconcile()
    assert money(books) == {"stripe_balance": "-0.35", "stripe_fees": "0.35"}
    assert violations(books) == []


def test_what_is_paid_outside_stripe_stays_in_clearing(books):
    invoice = paid_invoice(books, collection_method="send_invoice", days_until_due=30)
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/finalize")
    books.in_stripe("POST", f"/v1/invoices/{invoice['id']}/pay", paid_out_of_band=True)
    books.assert_sound()
    assert money(books) == {"stripe_clearing": "100.00"}


@pytest.mark.parametrize("stripe_books", [{"fee_tax_percent": 20}], indirect=True)
def test_a_converted_payment_clears_its_own_currency(books):
    books.sim.convert("usd", "0.9")
    customer = books.sim.create_customer()
    books.subscribe_in_stripe(stripe_customer=customer)
    draft = books.in_stripe("POST", "/v1/invoices", customer=customer, currency="usd")["id"]
    books.in_stripe("POST", f"/v1/invoices/{draft}/add_lines", lines=[{"amount": 10000}])
    books.in_stripe("POST", f"/v1/invoices/{draft}/pay")
    books.reconcile()
    assert posted(books, "stripe_transaction", "stripe_conversion")[2:] == [
        "2026-04-01 currency_exchange stripe_clearing 100.00",
        "2026-04-01 stripe_balance currency_exchange 90.00",
        "2026-04-01 stripe_fees stripe_balance 4.08",
    ]
    shown = list_transactions(books.engine).items[0]
    assert (shown.source_amount, shown.source_currency, shown.fee_tax) == ("100.00", "USD", "0.68")
    totals = get_stripe_balance(books.engine).currencies
    assert [(each.currency, each.balance, each.clearing) for each in totals] == [
        ("EUR", "95.44", "0.00"),
        ("USD", "0.00", "0.00"),
    ]
    rate(books, "1.00", "2026-04-01")
    valued = worth(books)
    assert (valued["exchange_losses"], "currency_exchange" in valued) == ("10.00", False)
    assert violations(books) == []


@pytest.mark.parametrize(
    ("accounting", "expected"),
    [
        ("EUR", {"stripe_other_receipts": "-80.00", "exchange_gains": "-10.00"}),
        ("USD", {"stripe_other_receipts": "-100.00", "exchange_gains": "-12.50"}),
        ("GBP", {"stripe_other_receipts": "-40.00", "exchange_gains": "-5.00"}),
    ],
)
def test_what_stripes_rate_differs_by_is_an_exchange_difference(books, accounting, expected):
    books.catalog(seller=f'accounting_currency = "{accounting}"\n')
    rate(books, "1.25", "2026-04-01")
    rate(books, "0.5", "2026-04-01", quote="GBP")
    rate(books, "2.5", "2026-04-01", base="GBP")
    books.sim.convert("usd", "0.9")
    books.sim.charge(10000, "usd")
    books.reconcile()
    found = worth(books)
    del found["stripe_balance"], found["stripe_fees"]
    assert (found, violations(books)) == (expected, [])


def test_money_of_no_invoice_is_kept_apart_until_its_invoice_is_recorded(books):
    books.sim.charge(1000)
    customer = books.sim.create_customer()
    subscription = books.sim.subscribe(customer, books.sim.create_price(10000))
    books.reconcile()
    assert money(books)["stripe_other_receipts"] == "-110.00"
    metadata = {"onerater_subscription": "acme-team", "onerater_customer": "acme"}
    books.change_in_stripe(subscription, "price_team", metadata=metadata, proration_behavior="none")
    books.reconcile(full=True)
    books.assert_sound()
    kept = {"stripe_balance": "107.85", "stripe_fees": "2.15", "stripe_other_receipts": "-10.00"}
    assert money(books) == kept


@pytest.mark.parametrize(
    ("type", "category", "fields", "accounts"),
    [
        ("advance", "advance", {}, {"stripe_balance": "5.00", "suspense": "-5.00"}),
        ("new_fee", "fee", {}, {"stripe_balance": "5.00", "suspense": "-5.00"}),
        ("adjustment", "other_adjustment", {}, {"stripe_balance": "5.00", "suspense": "-5.00"}),
        (
            *("stripe_fee", "fee", {"balance_type": "issuing"}),
            {"suspense": "5.00", "stripe_fees": "-5.00"},
        ),
        (
            *("charge", "charge"),
            {"fee": 100, "net": 400, "fee_details": [{"type": "withheld_tax", "amount": 100}]},
            {"stripe_balance": "4.00", "suspense": "1.00", "stripe_other_receipts": "-5.00"},
        ),
    ],
)
def test_what_is_unknown_goes_to_suspense_with_a_finding(books, type, category, fields, accounts):
    books.sim.move_balance(500, type, category, **fields)
    books.reconcile()
    assert money(books) == accounts
    assert str(books.findings()["stripe_transaction_unknown"].amount) == accounts["suspense"]
    assert violations(books) == []


def test_a_transaction_that_cannot_be_read_stops_no_other_and_is_tried_again(books):
    broken = books.sim.move_balance(-70, "stripe_fee", "fee", reporting_category=["?"])
    books.sim.bill_fee(30)
    wait(books, 2)
    assert books.reconcile().balance_transactions == 1
    assert list(books.findings()) == ["stripe_transaction_unreadable"]
    books.sim.override(broken, reporting_category="fee")
    books.assert_sound()
    assert money(books)["stripe_fees"] == "1.00"


def test_a_long_history_is_read_on_from_where_it_broke_off_and_then_only_the_new(books):
    for _ in range(250):
        books.sim.bill_fee(1)
    wait(books, 1)
    books.sim.fault_hook = lambda method, path: (
        Fault("server_error") if "balance_tr" in path and books.sim.calls[LISTED] >= 2 else None
    )
    assert list(reconcile(books.engine).failures) == ["/v1/balance_transactions"]
    assert get_stripe_balance(books.engine).read_at is None
    books.sim.fault_hook = None
    books.sim.bill_fee(1)
    books.sim.calls.clear()
    assert (books.reconcile().balance_transactions, books.sim.calls[LISTED]) == (51, 2)
    assert money(books)["stripe_fees"] == "2.51"


def test_many_payments_are_traced_to_their_invoices_by_one_list(books):
    for number in range(12):
        books.subscribe_in_stripe(f"s{number}", f"c{number}")
    books.reconcile()
    assert books.sim.calls["GET /v1/invoice_payments"] == 1
    assert money(books) == {"stripe_balance": "115.20", "stripe_fees": "4.80"}


def test_a_fee_of_a_closed_day_is_posted_on_the_first_open_one(books):
    books.sim.bill_fee(70)
    wait(books, 3)
    close(books, "2026-04-02")
    books.reconcile()
    assert posted(books) == ["2026-04-03 stripe_fees stripe_balance 0.70"]


@pytest.mark.parametrize("lacking", ["balance", "balance_transaction_source"])
def test_a_key_that_may_not_read_the_balance_stops_nothing_else(books, lacking):
    use_key(books, books.sim.restricted_key("write", **{lacking: "none"}))
    books.reconcile()
    books.is_deaf = True
    paid_invoice(books)
    assert books.reconcile().invoices == 1
    books.work()
    assert "Balance transaction sources: read" in books.findings()["stripe_key_refused"].remedy
    assert (money(books), audit(books.engine).passed) == ({"stripe_clearing": "100.00"}, True)
    use_key(books, books.sim.api_key)
    books.assert_sound()
    assert money(books) == {"stripe_balance": "98.25", "stripe_fees": "1.75"}


def test_the_audit_allows_for_what_is_not_read_yet_and_finds_what_was_missed(books):
    books.sim.bill_fee(70)
    wait(books, 1)
    books.reconcile()
    books.sim.bill_fee(30)
    assert violations(books) == []
    books.sql("UPDATE stripe_balance_progress SET read_from = '2030-01-01'")
    assert violations(books) == ["audit_stripe_balance_differs"]
    books.reconcile(full=True)
    assert violations(books) == []


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        (
            "SELECT post_to_journal(ARRAY[('payout_match', NULL, '2026-04-01', NULL, NULL, 'EUR',"
            " 'stripe_fees', 'suspense', 1, NULL, NULL, NULL, NULL, NULL, NULL)::journal_draft])",
            "audit_journal_stripe_accounts",
        ),
        ("UPDATE stripe_invoices SET paid = 99", "audit_collected_more_than_paid"),
        ("DELETE FROM stripe_refunds", "audit_refund_not_in_ledger"),
    ],
)
def test_the_audit_ties_the_transactions_to_the_journal_and_the_ledger(books, damage, kind):
    paid_invoice(books)
    refund(books, 500)
    wait(books, 1)
    books.reconcile()
    books.sql(damage)
    assert kind in violations(books)


def test_a_transaction_is_final(books):
    books.sim.bill_fee(70)
    books.reconcile()
    for write in ("UPDATE stripe_transactions SET fee = 1", "DELETE FROM stripe_transactions"):
        with pytest.raises(psycopg.errors.IntegrityError, match="final"):
            books.sql(write)


def test_what_a_restore_has_lost_is_read_again(books, create_database):
    paid_invoice(books)
    books.reconcile()
    with losing_everything_since_now(books, create_database):
        refund(books, 1000)
        wait(books, 4)
        books.sim.pay_out()
        books.reconcile()
        before = money(books)
    books.reconcile()
    assert money(books) == before and before["money_in_transit"] == "88.25"
    books.engine.close()
