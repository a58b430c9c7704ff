import pytest
import stripe

from tests.sandbox.scenes import DAY, at, latest, subscribe, unix


def moves(sim):
    listed = sim.request("GET", "/v1/balance_transactions", limit=100)["data"][::-1]
    return [(each["reporting_category"], each["amount"], each["fee"]) for each in listed]


def test_a_charge_is_pending_less_its_fee_and_then_available(sim, api):
    subscribe(sim, amount=10000)
    [moved] = api.balance_transactions.list({"expand": ["data.source"]}).data
    assert (moved.type, moved.amount, moved.fee, moved.net) == ("charge", 10000, 175, 9825)
    assert (moved.status, moved.source.balance_transaction) == ("pending", moved.id)
    assert [part.amount for part in api.balance.retrieve().pending] == [9825]
    sim.advance(3 * DAY)
    assert api.balance_transactions.retrieve(moved.id).status == "available"
    assert [part.amount for part in api.balance.retrieve().available] == [9825]


def test_a_converted_charge_shows_its_rate_and_each_fee(make_sim):
    sim = make_sim(fee_tax_percent=20)
    sim.convert("usd", "0.9")
    sim.charge(10000, "usd")
    [moved] = sim.client.v1.balance_transactions.list().data
    assert (moved.currency, moved.amount, moved.exchange_rate) == ("eur", 9000, 0.9)
    details = [(detail.type, detail.amount) for detail in moved.fee_details]
    assert details == [("stripe_fee", 160), ("stripe_fee", 180), ("tax", 68)]
    assert (sim.balance(), sim.balance("usd")) == (8592, 0)


def test_refunds_and_disputes_move_the_balance_and_fees_are_kept(sim, api):
    invoice = latest(sim, subscribe(sim, amount=10000))["id"]
    [charge] = api.charges.list().data
    sim.fail_refund(api.refunds.create({"charge": charge.id, "amount": 300}).id)
    sim.close_dispute(sim.dispute(invoice), won=True)
    sim.bill_fee(70)
    assert moves(sim)[1:] == [
        *[("refund", -300, 0), ("refund_failure", 300, 0)],
        *[("dispute", -10000, 1500), ("dispute_reversal", 10000, 0), ("fee", -70, 0)],
    ]
    assert sim.balance() == 10000 - 175 - 1500 - 70


def test_a_debit_is_credited_at_once_and_taken_out_when_it_fails(sim):
    subscribe(sim, "failing_sepa")
    assert moves(sim) == [("charge", 3100, 35)]
    sim.advance(5 * DAY)
    assert moves(sim)[1:] == [("charge_failure", -3100, 0)]


def test_a_payout_arrives_in_two_days_and_may_still_fail(sim, api):
    sim.charge(10000)
    with pytest.raises(stripe.InvalidRequestError, match="too low"):
        api.payouts.create({"amount": 100, "currency": "eur"})
    sim.advance_to(at(1, 5, 9))
    payout, statuses = sim.pay_out(), []
    for _ in range(3):
        statuses.append(api.payouts.retrieve(payout).status)
        sim.advance(DAY)
    assert (statuses, sim.balance()) == (["pending", "in_transit", "paid"], 0)
    assert api.payouts.retrieve(payout).arrival_date == unix(1, 7)
    sim.fail_payout(payout)
    assert api.payouts.retrieve(payout).failure_code == "account_closed"
    assert moves(sim)[1:] == [("payout", -9825, 0), ("payout_reversal", 9825, 0)]


def test_a_payout_is_cancelled_while_pending_and_reversed_once_paid(sim, api):
    sim.charge(10000)
    sim.advance(3 * DAY)
    first, second = (api.payouts.create({"amount": 100, "currency": "eur"}).id for _ in range(2))
    assert api.payouts.cancel(first).status == "canceled"
    sim.advance(2 * DAY)
    with pytest.raises(stripe.InvalidRequestError, match="pending"):
        api.payouts.cancel(second)
    reversal = api.payouts.reverse(second)
    assert (reversal.amount, reversal.original_payout, sim.balance()) == (-100, second, 9825)


def test_the_fields_shown_are_those_of_the_sdks_objects(sim):
    sim.charge(10000)
    sim.advance(3 * DAY)
    payout = sim.request("GET", f"/v1/payouts/{sim.pay_out()}")
    moved = sim.request("GET", "/v1/balance_transactions")["data"][-1]
    assert moved.keys() == stripe.BalanceTransaction.__annotations__.keys() - {"OBJECT_NAME"}
    assert payout.keys() <= stripe.Payout.__annotations__.keys()
    [detail] = moved["fee_details"]
    assert detail.keys() == stripe.BalanceTransaction.FeeDetail.__annotations__.keys()
