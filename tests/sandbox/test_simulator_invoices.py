from decimal import Decimal

import pytest
import stripe

from tests.sandbox.scenes import DAY, HOUR, amounts, at, customer_in, lines, one_off, renewal_draft


def item_id(line):
    return line["parent"]["invoice_item_details"]["invoice_item"]


def test_ten_lines_are_embedded_and_the_rest_are_paged(sim, api):
    draft = renewal_draft(sim)
    invoice = api.invoices.add_lines(draft["id"], lines(*range(1, 26)))
    assert (len(invoice.lines.data), invoice.lines.has_more) == (10, True)
    paged = api.invoices.line_items.list(invoice.id).auto_paging_iter()
    assert [line.amount for line in paged] == [3100, *range(1, 26)]


def test_a_call_takes_50_lines_and_an_invoice_250_items(sim, api):
    invoice = one_off(sim)
    with pytest.raises(stripe.InvalidRequestError, match="at most 50"):
        api.invoices.add_lines(invoice, lines(*[1] * 51))
    for _ in range(5):
        api.invoices.add_lines(invoice, lines(*[1] * 50))
    with pytest.raises(stripe.InvalidRequestError, match="at most 250"):
        api.invoices.add_lines(invoice, lines(1))
    assert sim.invoice(invoice)["total"] == 250


@pytest.mark.parametrize(("keeps", "stored"), [(False, []), (True, [100])])
def test_amount_with_quantity_is_refused(make_sim, keeps, stored):
    sim = make_sim(refused_add_lines_keeps_earlier=keeps)
    invoice = one_off(sim)
    with pytest.raises(stripe.InvalidRequestError, match="only specify one"):
        params = {"lines": [{"amount": 100}, {"amount": 5, "quantity": 2}]}
        sim.client.v1.invoices.add_lines(invoice, params)
    assert amounts(sim.invoice(invoice)) == stored


@pytest.mark.parametrize("coded", [False, True])
def test_final_invoice_takes_no_more_lines(make_sim, coded):
    sim = make_sim(not_editable_code_on_items=coded)
    api, draft = sim.client.v1, renewal_draft(sim)
    sim.advance(HOUR)
    with pytest.raises(stripe.InvalidRequestError) as bulk:
        api.invoices.add_lines(draft["id"], lines(1))
    with pytest.raises(stripe.InvalidRequestError, match="no longer editable") as single:
        params = {"customer": draft["customer"], "invoice": draft["id"], "amount": 1}
        api.invoice_items.create(params)
    assert bulk.value.code == "invoice_not_editable"
    assert single.value.code == ("invoice_not_editable" if coded else None)


def test_pending_item_misses_an_existing_draft(sim, api):
    draft = renewal_draft(sim)
    item = api.invoice_items.create({"customer": draft["customer"], "amount": 500})
    assert [pending.id for pending in api.invoice_items.list({"pending": True})] == [item.id]
    sim.advance_to(at(3))
    assert [amounts(invoice) for invoice in sim.invoices()[1:]] == [[3100], [500, 3100]]
    assert api.invoice_items.list({"pending": True}).data == []


@pytest.mark.parametrize(("round_up", "amount"), [(False, 1), (True, 2)])
def test_lines_round_after_multiplying(make_sim, round_up, amount):
    sim = make_sim(round_lines_up=round_up)
    params = {"unit_amount_decimal": Decimal("0.05"), "quantity": 25, "currency": "eur"}
    item = sim.client.v1.invoice_items.create({"customer": sim.create_customer(), **params})
    assert item.amount == amount


@pytest.mark.parametrize("shown", [False, True])
def test_item_metadata_on_lines_is_a_quirk(make_sim, shown):
    sim = make_sim(item_metadata_on_lines=shown)
    invoice = one_off(sim)
    sim.client.v1.invoices.add_lines(invoice, {"lines": [{"amount": 1, "metadata": {"tag": "é&"}}]})
    [line] = sim.invoice(invoice)["lines"]["data"]
    assert line["metadata"] == ({"tag": "é&"} if shown else {})
    assert sim.client.v1.invoice_items.retrieve(item_id(line)).metadata.tag == "é&"


def test_lines_can_be_edited_deleted_and_unassigned(sim, api):
    invoice = one_off(sim, 100, 200, 300)
    edited, deleted, freed = sim.invoice(invoice)["lines"]["data"]
    api.invoices.line_items.update(invoice, edited["id"], {"amount": 150})
    removals = [
        {"id": deleted["id"], "behavior": "delete"},
        {"id": freed["id"], "behavior": "unassign"},
    ]
    assert api.invoices.remove_lines(invoice, {"lines": removals}).total == 150
    assert [(i.amount, i.invoice) for i in api.invoice_items.list()] == [
        (300, None),
        (150, invoice),
    ]
    again = api.invoices.add_lines(invoice, {"lines": [{"invoice_item": item_id(freed)}]})
    assert again.total == 450


def test_only_one_off_drafts_can_be_deleted_and_their_items_go_too(sim, api):
    with pytest.raises(stripe.InvalidRequestError, match="created by subscriptions"):
        api.invoices.delete(renewal_draft(sim)["id"])
    invoice = one_off(sim, 100)
    assert api.invoices.delete(invoice).deleted
    with pytest.raises(stripe.InvalidRequestError) as missing:
        api.invoices.retrieve(invoice)
    assert (missing.value.http_status, missing.value.code) == (404, "resource_missing")
    assert api.invoice_items.list().data == []


@pytest.mark.parametrize(("auto_advance", "status"), [(None, "open"), (True, "paid")])
def test_finalizing_does_not_charge_and_only_auto_advance_collects(sim, api, auto_advance, status):
    invoice = one_off(sim, 2000)
    assert api.invoices.finalize_invoice(invoice, {"auto_advance": auto_advance}).status == "open"
    sim.advance(DAY)
    assert [listed.id for listed in api.invoices.list({"status": status})] == [invoice]
    assert api.invoices.list({"status": "draft"}).data == []


def test_auto_advance_delays_a_draft_and_counts_from_creation_when_restored(sim, api):
    draft = renewal_draft(sim)["id"]
    api.invoices.update(draft, {"auto_advance": False})
    sim.advance(5 * DAY)
    assert api.invoices.update(draft, {"auto_advance": True}).status == "draft"
    sim.sleep(0)
    assert sim.invoice(draft)["status"] == "paid"


@pytest.mark.parametrize("first", [49, -700])
def test_small_and_negative_totals_are_carried_in_the_balance(sim, api, first):
    customer = sim.create_customer()
    carried = api.invoices.finalize_invoice(one_off(sim, first, customer=customer))
    assert (carried.status, carried.amount_due, carried.ending_balance) == ("paid", 0, first)
    following = api.invoices.finalize_invoice(one_off(sim, 1000, customer=customer))
    assert (following.total, following.amount_due) == (1000, 1000 + first)
    assert api.customers.retrieve(customer).balance == 0
    api.invoices.void_invoice(following.id)
    assert api.customers.retrieve(customer).balance == first


def test_discounts_come_before_tax_and_line_rates_override_the_default(sim, api):
    def rate(percent, inclusive):
        params = {"display_name": "VAT", "percentage": percent, "inclusive": inclusive}
        return api.tax_rates.create(params).id

    coupon = api.coupons.create({"percent_off": 10}).id
    invoice = one_off(sim, default_tax_rates=[rate(20, False)], discounts=[{"coupon": coupon}])
    own_rate = {"amount": 1100, "discountable": False, "tax_rates": [rate(10, True)]}
    priced = api.invoices.add_lines(invoice, {"lines": [{"amount": 1000}, own_rate]})
    assert [(tax.amount, tax.taxable_amount) for tax in priced.total_taxes] == [
        (180, 900),
        (100, 1000),
    ]
    assert (priced.subtotal, priced.total_excluding_tax, priced.total) == (2100, 1900, 2180)


def test_changing_a_price_leaves_its_invoices_alone(sim, api):
    price = sim.create_price(1000)
    sim.subscribe(customer_in(sim, "DE"), price, automatic_tax={"enabled": True})
    api.prices.update(price, {"tax_behavior": "exclusive"})
    sim.advance_to(at(2))
    assert [invoice["total"] for invoice in sim.invoices()] == [1000, 1200]


def test_failed_finalization_leaves_a_draft(sim, api):
    draft = renewal_draft(sim)
    sim.fail_finalization(draft["customer"])
    sim.advance(DAY)
    [failed] = [event["data"]["object"] for event in sim.events("invoice.finalization_failed")]
    assert failed["last_finalization_error"]["code"] == "customer_tax_location_invalid"
    assert sim.invoice(draft["id"])["status"] == "draft"
    sim.allow_finalization(draft["customer"])
    assert api.invoices.pay(draft["id"]).status == "paid"


@pytest.mark.parametrize("keeps", [False, True])
def test_finalizing_a_revision_voids_the_original(make_sim, keeps):
    sim = make_sim(revision_keeps_item_ids=keeps)
    invoices = sim.client.v1.invoices
    original = invoices.finalize_invoice(one_off(sim, 900)).id
    revision = invoices.create({"from_invoice": {"action": "revision", "invoice": original}}).id
    assert sim.invoice(original)["status"] == "open"
    invoices.finalize_invoice(revision)
    old, new = sim.invoices()
    assert (old["status"], old["latest_revision"], new["total"]) == ("void", revision, 900)
    assert (item_id(old["lines"]["data"][0]) == item_id(new["lines"]["data"][0])) is keeps


def test_voiding_is_refused_on_drafts_and_optionally_when_uncollectible(make_sim):
    sim = make_sim(uncollectible_can_be_voided=False)
    invoices, invoice = sim.client.v1.invoices, one_off(sim, 900)
    with pytest.raises(stripe.InvalidRequestError, match="draft"):
        invoices.void_invoice(invoice)
    invoices.finalize_invoice(invoice)
    invoices.mark_uncollectible(invoice)
    with pytest.raises(stripe.InvalidRequestError, match="uncollectible"):
        invoices.void_invoice(invoice)
    assert invoices.pay(invoice).status == "paid"


def test_declined_payment_leaves_the_invoice_open(sim, api):
    invoice = one_off(sim, 900, card="declining")
    with pytest.raises(stripe.CardError):
        api.invoices.pay(invoice)
    assert sim.invoice(invoice)["status"] == "open"


def test_credit_note_on_an_open_invoice_cuts_what_is_owed_until_voided(sim, api):
    invoice = api.invoices.finalize_invoice(one_off(sim, 1000)).id
    note = api.credit_notes.create({"invoice": invoice, "amount": 400})
    assert (note.type, sim.invoice(invoice)["amount_remaining"]) == ("pre_payment", 600)
    api.credit_notes.void_credit_note(note.id)
    assert api.invoices.pay(invoice).amount_paid == 1000


def test_credit_note_on_a_paid_line_is_refunded_or_credited_once(sim, api):
    invoice = api.invoices.pay(one_off(sim, 1000, 500))
    line = {"type": "invoice_line_item", "invoice_line_item": invoice.lines.data[1].id}
    params = {"invoice": invoice.id, "lines": [{**line, "amount": 300}]}
    with pytest.raises(stripe.InvalidRequestError, match="add up to 300"):
        api.credit_notes.create(params)
    note = api.credit_notes.create({**params, "refund_amount": 200, "credit_amount": 100})
    with pytest.raises(stripe.InvalidRequestError, match="between 1 and 200"):
        api.credit_notes.create({**params, "credit_amount": 300})
    assert api.refunds.retrieve(note.refunds[0].refund).amount == 200
    assert api.customers.retrieve(invoice.customer).balance == -100
    assert [listed.id for listed in api.credit_notes.list({"invoice": invoice.id})] == [note.id]


def test_refund_leads_back_to_its_invoice_and_cannot_exceed_the_charge(sim, api):
    invoice = api.invoices.pay(one_off(sim, 1000))
    charge = api.charges.list({"customer": invoice.customer}).data[0]
    refund = api.refunds.create({"charge": charge.id, "amount": 600})
    with pytest.raises(stripe.InvalidRequestError, match="between 1 and 400"):
        api.refunds.create({"charge": charge.id, "amount": 600})
    payment = {"type": "payment_intent", "payment_intent": refund.payment_intent}
    assert [found.invoice for found in api.invoice_payments.list({"payment": payment})] == [
        invoice.id
    ]
