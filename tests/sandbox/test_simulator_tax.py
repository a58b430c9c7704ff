"""Stripe Tax, manual rates, and the credits and balances that follow them."""

import pytest
import stripe

from onerater.sandbox.simulator import Refusal
from tests.sandbox.scenes import DAY, at, customer_in, latest, lines, one_off, subscribe_with_tax

AUTOMATIC = {"automatic_tax": {"enabled": True}}


def tax_of(invoice):
    [tax] = invoice["total_taxes"]
    return invoice["total"], tax["amount"], tax["taxability_reason"]


def taxed_draft(sim):
    return one_off(sim, customer=customer_in(sim, "DE"), **AUTOMATIC)


def vat(sim, inclusive=False):
    params = {"display_name": "VAT", "percentage": 25, "inclusive": inclusive}
    return sim.request("POST", "/v1/tax_rates", **params)["id"]


@pytest.mark.parametrize(
    ("default", "currency", "own", "total"),
    [
        ("inferred_by_currency", "eur", None, 10000),
        ("inferred_by_currency", "usd", None, 12000),
        ("inferred_by_currency", "eur", "exclusive", 12000),
        ("exclusive", "eur", None, 12000),
        ("exclusive", "eur", "inclusive", 10000),
    ],
)
def test_a_price_without_a_tax_behavior_follows_the_account(
    make_sim, default, currency, own, total
):
    sim = make_sim(default_tax_behavior=default)
    subscription = subscribe_with_tax(sim, currency=currency, tax_behavior=own)
    assert latest(sim, subscription)["total"] == total


@pytest.mark.parametrize(
    ("country", "vat_id", "expected"),
    [
        ("FR", None, (12000, 2000, "standard_rated")),
        ("FR", "FR40303265045", (10000, 0, "reverse_charge")),
        ("DE", "DE123456789", (12000, 2000, "standard_rated")),
        ("US", None, (10000, 0, "not_collecting")),
    ],
)
def test_tax_follows_the_address_and_the_vat_id(sim, country, vat_id, expected):
    ids = [{"type": "eu_vat", "value": vat_id}] if vat_id else []
    customer = customer_in(sim, country, tax_id_data=ids)
    invoice = latest(sim, subscribe_with_tax(sim, customer, tax_behavior="exclusive"))
    assert (tax_of(invoice), invoice["customer_tax_ids"]) == (expected, ids)


def test_a_new_vat_id_reaches_drafts_and_not_final_invoices(sim, api):
    customer = customer_in(sim, "FR")
    subscribe_with_tax(sim, customer, tax_behavior="exclusive")
    sim.advance_to(at(2))
    with pytest.raises(stripe.InvalidRequestError, match="Invalid value"):
        api.customers.tax_ids.create(customer, {"type": "eu_vat", "value": "40303265045"})
    api.customers.tax_ids.create(customer, {"type": "eu_vat", "value": "FR40303265045"})
    assert [invoice["total"] for invoice in sim.invoices()] == [12000, 10000]


@pytest.mark.parametrize(
    ("quirks", "country", "message"),
    [
        ({}, None, "location"),
        ({"tax_settings_complete": False}, "DE", "head office"),
        ({"default_tax_behavior": None}, "DE", "tax_behavior"),
    ],
)
def test_automatic_tax_is_refused_without_what_it_needs(make_sim, quirks, country, message):
    sim = make_sim(**quirks)
    with pytest.raises(Refusal, match=message):
        subscribe_with_tax(sim, customer_in(sim, country))
    assert sim.invoices() == []


@pytest.mark.parametrize(("dropped", "status"), [(False, "draft"), (True, "paid")])
def test_a_customer_who_loses_the_address_stalls_or_goes_untaxed(make_sim, dropped, status):
    sim = make_sim(tax_is_dropped_without_location=dropped)
    subscription = subscribe_with_tax(sim, tax_behavior="exclusive")
    sim.request("POST", f"/v1/customers/{latest(sim, subscription)['customer']}", address="")
    sim.advance_to(at(2, 2))
    shown = sim.subscription(subscription)
    assert (latest(sim, subscription)["status"], latest(sim, subscription)["total"]) == (
        status,
        10000,
    )
    assert shown["automatic_tax"]["enabled"] is not dropped
    assert (shown["collection_details"] is None) is dropped


def test_negative_lines_and_own_rates_do_not_go_with_automatic_tax(make_sim):
    sim, lenient = make_sim(), make_sim(negative_lines_with_automatic_tax=True)
    for line in ({"amount": -100}, {"amount": 100, "tax_rates": [vat(sim)]}):
        with pytest.raises(stripe.InvalidRequestError, match="automatic_tax"):
            sim.client.v1.invoices.add_lines(taxed_draft(sim), {"lines": [line]})
    accepted = lenient.client.v1.invoices.add_lines(taxed_draft(lenient), lines(700, -100))
    assert (accepted.total, accepted.total_taxes[0].amount) == (600, 100)


@pytest.mark.parametrize(("code", "total"), [(None, 1200), ("txcd_00000000", 1000)])
def test_a_line_states_its_tax_through_price_data(sim, api, code, total):
    product = {"name": "Calls", "tax_code": code}
    price = {"currency": "eur", "unit_amount": 1000, "tax_behavior": "exclusive"}
    line = {"price_data": price | {"product_data": product}}
    assert api.invoices.add_lines(taxed_draft(sim), {"lines": [line]}).total == total


def test_the_account_can_switch_tax_on_for_invoices_that_do_not_say(make_sim):
    sim = make_sim(automatic_tax_by_default=True)
    customer = customer_in(sim, "DE")
    one_off(sim, customer=customer)
    one_off(sim, customer=customer, automatic_tax={"enabled": False})
    one_off(sim, customer=customer, default_tax_rates=[vat(sim)])
    one_off(sim)
    assert [each["automatic_tax"]["enabled"] for each in sim.invoices()] == [True, *[False] * 3]


def test_an_archived_rate_stays_on_a_subscription_but_goes_nowhere_new(sim, api):
    rate = vat(sim)
    subscription = sim.subscribe(
        sim.create_customer(), sim.create_price(1000), default_tax_rates=[rate]
    )
    api.tax_rates.update(rate, {"active": False})
    sim.advance_to(at(2))
    assert latest(sim, subscription)["total"] == 1250
    with pytest.raises(stripe.InvalidRequestError, match="inactive"):
        one_off(sim, default_tax_rates=[rate])


@pytest.mark.parametrize(("inclusive", "total"), [(False, 1000), (True, 800)])
def test_reverse_charge_spares_a_customer_manual_rates(sim, inclusive, total):
    customer = sim.create_customer(tax_exempt="reverse")
    invoice = one_off(sim, 1000, customer=customer, default_tax_rates=[vat(sim, inclusive)])
    assert tax_of(sim.invoice(invoice)) == (total, 0, "reverse_charge")


@pytest.mark.parametrize("behavior", ["exclusive", "inclusive"])
def test_a_credit_under_automatic_tax_names_a_line_and_a_net_amount(sim, api, behavior):
    subscription = subscribe_with_tax(sim, tax_behavior=behavior)
    invoice = latest(sim, subscription)
    custom = {"type": "custom_line_item", "unit_amount": 100, "description": "Sorry"}
    with pytest.raises(stripe.InvalidRequestError, match="automatic_tax"):
        api.credit_notes.preview({"invoice": invoice["id"], "lines": [custom]})
    line = {"type": "invoice_line_item", "invoice_line_item": invoice["lines"]["data"][0]["id"]}
    credit = {"invoice": invoice["id"], "lines": [line | {"amount": 100}]}
    assert api.credit_notes.preview(credit).total == 120
    assert api.credit_notes.list().data == []
    note = api.credit_notes.create(credit | {"credit_amount": 120})
    sim.advance_to(at(2) + DAY)
    spent, given = api.customers.balance_transactions.list(invoice["customer"]).data
    assert (given.id, given.amount) == (note.customer_balance_transaction, -120)
    assert (spent.type, spent.ending_balance) == ("applied_to_invoice", 0)
    assert latest(sim, subscription)["amount_paid"] == invoice["total"] - 120
