import psycopg
import pytest

from onerater.audit.derived_findings import refresh_findings
from onerater.bank.importing import import_statement
from onerater.bank.imports import take_back_import
from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry, undo_entry
from onerater.bank.suggestions import suggest
from onerater.errors import RefusedError
from onerater.previews.confirming import preview
from onerater.stripe_balance.views import get_stripe_balance
from tests.bank.readers.files import camt, statement
from tests.console.visitor import Visitor
from tests.currencies.shorthand import rate, worth
from tests.exports.shorthand import by_account, sums
from tests.receivables.desk import ONE, entries, invoice, receive, state, transfer
from tests.stripe_balance.shorthand import from_stripe, money, payouts, violations, wait

RETURNED = {"direction": "DBIT", "more": "<RvslInd>true</RvslInd>"}


@pytest.fixture
def payout(books):
    """98.25, which arrived on 7 April. It is the 10th, and we have not heard of it."""
    books.subscribe_in_stripe(seats=10)
    wait(books, 4)
    payout = books.sim.pay_out()
    wait(books, 5)
    return payout


def states(books):
    return [entry.state for entry in entries(books)]


@pytest.mark.parametrize("statement_is_first", [False, True])
def test_a_payout_matches_itself_in_either_order(books, payout, statement_is_first):
    if statement_is_first:
        assert receive(books, from_stripe()).unmatched == 1
        books.reconcile()
    else:
        books.reconcile()
        assert money(books) == {"money_in_transit": "98.25", "stripe_fees": "1.75"}
        data = camt(statement(from_stripe()))
        assert preview(books.engine, lambda e: import_statement(e, data)).result.matched == 1
        assert receive(books, from_stripe()).matched == 1
    assert [(entry.payout, entry.payment) for entry in entries(books)] == [(payout, None)]
    assert money(books) == {"bank": "98.25", "stripe_fees": "1.75"}
    books.assert_sound()


def test_money_from_stripe_never_pays_an_invoice_that_it_seems_to_name(books, payout):
    invoice(books, "98.25", customer="bolt")
    receive(books, from_stripe(text=f"STRIPE {ONE}"))
    assert (states(books), suggest(books.engine, 1)) == (["unmatched"], [])
    books.reconcile()
    assert (payouts(books), state(books)) == ([("paid", 1)], ("open", "98.25"))


def test_a_customers_transfer_of_the_same_amount_is_never_taken_for_it(books, payout):
    invoice(books, "98.25", customer="bolt")
    books.reconcile()
    instead = transfer("98.25", f"{ONE} instead of Stripe", "Bolt", "2026-04-07")
    receive(books, instead, transfer("98.25", "Thanks", "Cove", "2026-04-07"))
    assert (payouts(books), state(books)) == ([("paid", None)], ("paid", "0.00"))
    [guess] = suggest(books.engine, 2)
    assert match_entry(books.engine, 2, guess.match).payout == payout


def test_only_its_amount_about_its_day_matches_and_only_once(books, payout):
    books.reconcile()
    receive(books, from_stripe(day="2026-04-02"), from_stripe("98.20"))
    receive(books, from_stripe(day="2026-04-09"), from_stripe(day="2026-04-08"))
    assert states(books) == ["unmatched", "unmatched", "matched", "unmatched"]
    with pytest.raises(RefusedError, match=r"is 98\.25 EUR and the entry 98\.20"):
        match_entry(books.engine, 2, Match(payout=payout))
    with pytest.raises(RefusedError, match="Entry 4 shows"):
        match_entry(books.engine, 3, Match(payout=payout))


def test_a_payout_less_the_banks_fee_is_suggested_and_books_the_fee(books, payout, cli):
    books.reconcile()
    receive(books, from_stripe("93.25"), from_stripe("99.00"), from_stripe("40.00"))
    assert f"bank match 1 --payout {payout} --bank-fees" in cli("bank", "suggestions").out
    assert suggest(books.engine, 2) == suggest(books.engine, 3) == []
    with pytest.raises(RefusedError, match=r"match it with 5\.00 EUR of bank fees"):
        match_entry(books.engine, 1, Match(payout=payout))
    for entry in (2, 3):
        with pytest.raises(RefusedError, match="No bank's fee explains that"):
            match_entry(books.engine, entry, Match(payout=payout, bank_fees=True))
    match_entry(books.engine, 1, suggest(books.engine, 1)[0].match)
    assert money(books) == {"bank": "93.25", "bank_fees": "5.00", "stripe_fees": "1.75"}
    assert (payouts(books), violations(books)) == ([("paid", 1)], [])
    assert receive(books, from_stripe(day="2026-04-08")).matched == 0
    undo_entry(books.engine, 1)
    assert money(books) == {"money_in_transit": "98.25", "stripe_fees": "1.75"}


def test_a_return_of_what_was_credited_gives_the_fee_back(books, payout):
    books.sim.fail_payout(payout)
    books.reconcile()
    receive(books, from_stripe("93.25"))
    receive(books, from_stripe("93.25", day="2026-04-09", **RETURNED))
    for entry in (1, 2):
        match_entry(books.engine, entry, suggest(books.engine, entry)[0].match)
    assert money(books) == {"stripe_balance": "98.25", "stripe_fees": "1.75"}
    assert violations(books) == []


@pytest.mark.parametrize(
    ("sent", "arrived", "booked"),
    [
        (
            "usd",
            "77.00 EUR",
            {"stripe_other_receipts": "-80.00", "stripe_fees": "1.40"}
            | {"bank": "77.00", "exchange_losses": "1.60"},
        ),
        (
            "eur",
            "125.00 USD",
            {"stripe_other_receipts": "-100.00", "stripe_fees": "1.75"}
            | {"bank": "100.00", "exchange_gains": "-1.75"},
        ),
    ],
)
def test_a_payout_that_the_bank_converts_books_the_difference(books, sent, arrived, booked):
    books.sim.charge(10000, currency=sent)
    wait(books, 4)
    payout = books.sim.pay_out(currency=sent)
    wait(books, 5)
    books.reconcile()
    rate(books, "1.25", "2026-04-01", through="2026-04-30")
    amount, currency = arrived.split()
    receive(books, *(from_stripe(n).replace('"EUR"', f'"{currency}"') for n in (amount, "7.70")))
    waiting = worth(books)
    assert suggest(books.engine, 2) == []
    with pytest.raises(RefusedError, match="over 25% off"):
        match_entry(books.engine, 2, Match(payout=payout))
    match_entry(books.engine, 1, suggest(books.engine, 1)[0].match)
    assert (worth(books), payouts(books), violations(books)) == (booked, [("paid", 1)], [])
    assert by_account(books) == sums(booked.items())
    assert {each.in_transit for each in get_stripe_balance(books.engine).currencies} == {"0.00"}
    rate(books, "1.20", "2026-04-07")
    undo_entry(books.engine, 1)
    assert (worth(books), violations(books)) == (waiting, [])


def test_a_bank_that_names_only_the_trace_id_or_has_no_payer_is_enough(books, payout):
    books.sim.charge(10000)
    wait(books, 4)
    books.sim.pay_out()
    wait(books, 3)
    books.reconcile()
    receive(books, from_stripe(text=f"REF {payout[-16:].upper()}", payer="Citibank"))
    row = b"Date,Amount,Text\n2026-04-16,98.25,ORIG CO NAME:STRIPE TRANSFER\n"
    import_statement(books.engine, row, account="main", changes={"currency": "EUR"})
    assert payouts(books) == [("paid", 1), ("paid", 2)]


def test_a_match_that_is_undone_stays_undone_and_so_does_an_import(books, payout):
    books.reconcile()
    import_id = receive(books, from_stripe()).import_id
    undo_entry(books.engine, 1)
    books.reconcile()
    assert (states(books), money(books)["money_in_transit"]) == (["unmatched"], "98.25")
    match_entry(books.engine, 1, Match(payout=payout))
    take_back_import(books.engine, import_id)
    assert money(books) == {"money_in_transit": "98.25", "stripe_fees": "1.75"}
    assert receive(books, from_stripe()).matched == 1
    books.assert_sound()


def test_what_was_ignored_as_a_payout_before_we_read_any_is_matched(books, payout):
    receive(books, from_stripe(), from_stripe(day="2026-04-08"))
    ignore_entries(books.engine, Ignore(entries=[1], reason="Repeats the Stripe payout"))
    ignore_entries(books.engine, Ignore(entries=[2], reason="Stripe payout"))
    books.reconcile()
    assert states(books) == ["ignored", "matched"]


def test_a_failed_payout_goes_back_and_its_second_try_takes_the_entry(books, payout):
    books.sim.fail_payout(payout)
    books.reconcile()
    assert money(books) == {"stripe_balance": "98.25", "stripe_fees": "1.75"}
    assert "account closed" in books.findings()["stripe_payout_failed"].cause
    books.sim.pay_out()
    wait(books, 2)
    receive(books, from_stripe(day="2026-04-12"))
    books.assert_sound()
    assert payouts(books) == [("failed", None), ("paid", 1)]


@pytest.mark.parametrize("heard_first", ["the payout", "its failure", "the bank"])
def test_a_payout_that_the_bank_sends_back_leaves_nothing_in_transit(books, payout, heard_first):
    if heard_first == "the payout":
        books.reconcile()
    books.sim.fail_payout(payout)
    if heard_first == "its failure":
        books.reconcile()
    receive(books, from_stripe())
    receive(books, from_stripe(day="2026-04-09", **RETURNED))
    books.reconcile()
    assert states(books) == ["matched", "matched"]
    assert money(books) == {"stripe_balance": "98.25", "stripe_fees": "1.75"}
    assert violations(books) == []


def test_a_reversal_is_a_payout_that_the_bank_shows_as_a_debit(books, payout):
    books.sim.request("POST", f"/v1/payouts/{payout}/reverse")
    books.reconcile()
    assert payouts(books) == [("paid", None), ("pending", None)]
    wait(books, 2)
    receive(books, from_stripe(), from_stripe(day="2026-04-12", direction="DBIT"))
    books.assert_sound()
    assert payouts(books) == [("paid", 1), ("paid", 2)]
    assert money(books) == {"stripe_balance": "98.25", "stripe_fees": "1.75"}


def test_a_payout_that_the_statements_lack_is_a_finding(books, payout):
    books.sim.charge(5000)
    wait(books, 4)
    books.sim.pay_out()
    wait(books, 10)
    books.reconcile()
    receive(books, from_stripe(), transfer("1.00", "Interest", day="2026-04-23"))
    refresh_findings(books.engine)
    assert (
        "49.00 EUR was to arrive on 2026-04-16" in books.findings()["stripe_payout_missing"].cause
    )
    receive(books, from_stripe("49.00", "2026-04-16"))
    books.assert_sound()


def test_the_schema_guards_a_match(books, payout):
    books.reconcile()
    receive(books, from_stripe(), from_stripe("1.00", direction="DBIT"))
    for write in (
        "DELETE FROM bank_entries WHERE id = 1",
        "UPDATE bank_entries SET state = 'ignored' WHERE id = 1",
        f"UPDATE bank_entries SET state = 'matched', payout = '{payout}' WHERE id = 2",
        "DELETE FROM stripe_payout_matches",
    ):
        with pytest.raises(psycopg.errors.IntegrityError):
            books.sql(write)


def test_from_the_command_line(books, payout, cli):
    assert "Recorded 2 transactions" in cli("reconcile").out
    receive(books, from_stripe(text="Transfer", payer="A bank"))
    assert f"bank match 1 --payout {payout}" in cli("bank", "suggestions").out
    assert f"payout {payout}" in cli("bank", "match", "1", "--payout", payout).out
    assert payout in cli("stripe", "payouts").out
    assert "1.75" in cli("stripe", "balance").out
    [charge] = cli("stripe", "transactions", "--kind", "collection", "--json").json
    assert (charge["net"], charge["invoice"]) == ("98.25", books.invoices()[0].number)


def test_over_http(books, payout, api):
    books.reconcile()
    receive(books, from_stripe(text="Transfer", payer="A bank"))
    assert api.get("/v1/stripe/balance").json()["currencies"][0]["in_transit"] == "98.25"
    assert api.post("/v1/bank/entries/1/match", json={"payout": "po_x"}).status_code == 404
    assert api.post("/v1/bank/entries/1/match", json={"payout": payout}).json()["payout"] == payout
    assert api.get("/v1/stripe/payouts").json()["items"][0]["entry"] == 1
    first = api.get("/v1/stripe/transactions?limit=1").json()
    second = api.get(f"/v1/stripe/transactions?after={first['next']}").json()
    assert [page["items"][0]["category"] for page in (first, second)] == ["payout", "charge"]


def test_in_the_console(books, payout):
    books.reconcile()
    receive(books, from_stripe())
    console = Visitor(books.engine).join()
    shown = console.open("/stripe-balance")
    assert "Entry 1" in shown.text
    console.press(console.follow(shown.link("Undo match")), "Undo")
    assert "On no statement yet" in console.open("/stripe-balance").text
    assert "to Stripe's payout" in console.press(
        console.open("/bank"), "Accept"
    ).response.text.replace("&#39;", "'")
    assert "1.75" in console.open("/stripe-balance", view="Transactions").text
    assert payouts(books) == [("paid", 1)]
