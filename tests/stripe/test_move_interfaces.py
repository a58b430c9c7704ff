"""Previewing, accepting and calling off a move, as each kind of user does it."""

from datetime import timedelta

import pytest

from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.sandbox.simulator import Fault
from tests.console.visitor import Visitor
from tests.stripe.test_move_differences import by_transfer
from tests.stripe.test_moves import NAME


@pytest.fixture
def stripe_id(books):
    """Ten seats and an add-on: 250.00 in Stripe, and 100.00 with us."""
    stripe_id = books.subscribe_in_stripe(seats=10)
    add_on = [{"price": books.sim.create_price(15_000)}]
    books.change_in_stripe(stripe_id, items=add_on, proration_behavior="none")
    return stripe_id


def is_moving(books, stripe_id):
    return books.sim.subscription(stripe_id)["cancel_at_period_end"]


def test_on_the_command_line(books, stripe_id, cli):
    move = ("subscriptions", "move-from-stripe", NAME)
    shown = cli(*move, "--preview").out
    assert "Before: 250.00 EUR with tax, plus usage, every 1 month on day 1 (2026-05-01," in shown
    assert "After: 100.00 EUR" in shown and "needs --accept add_on" in shown
    assert "add_on" in cli(*move, code=1).err
    assert "accept" in cli(*move, "--accept", "everything", code=2).err
    code = cli(*move, "--preview", "--json").json["confirmation"]
    cli(*move, "--accept", "add_on", "--confirm", code)
    assert is_moving(books, stripe_id)
    assert "called off" in cli("subscriptions", "call-off-move", NAME).out
    assert not is_moving(books, stripe_id)


def test_over_http(books, stripe_id, api):
    path = f"/v1/subscriptions/{NAME}/move-from-stripe"
    shown = api.post(path, params={"preview": True}).json()
    assert (shown["before"]["total"], shown["after"]["total"]) == ("250.00", "100.00")
    assert [difference["name"] for difference in shown["differences"]] == ["add_on"]
    assert api.post(path).status_code == 409
    assert api.post(path, json={"accept": ["add_on"]}).json()["problem"] is None
    assert api.post(f"/v1/subscriptions/{NAME}/call-off-move").json()["state"] == "called_off"
    assert not is_moving(books, stripe_id)


def test_in_the_console(books, stripe_id):
    operator = Visitor(books.engine).join()
    shown = operator.open("/subscription/move-from-stripe", id=NAME)
    assert "€250.00" in shown.text and "on day 1" in shown.text
    assert "accept it by name" in operator.press(shown, "Move to bank transfer").text
    shown = operator.open("/subscription/move-from-stripe", id=NAME)
    moving = operator.press(shown, "Move to bank transfer", accept_add_on="true")
    assert is_moving(books, stripe_id) and "Ends" not in moving.text
    called_off = operator.press(operator.follow(moving.link("Call it off")), "Call it off")
    assert "The move is called off. Stripe bills" in called_off.text
    assert not is_moving(books, stripe_id)


def test_no_notice_reports_a_success_while_stripe_answers_500(books, cli):
    books.subscribe_in_stripe()
    books.sim.fail_next(Fault("server_error"), "POST", "/v1/subscriptions/*", times=2)
    operator = Visitor(books.engine).join()
    shown = operator.open("/subscription/move-from-stripe", id=NAME)
    notice = operator.press(shown, "Move to bank transfer").text
    assert "Stripe has not taken it yet" in notice and "We bill the seats" not in notice
    ran = cli("subscriptions", "move-from-stripe", NAME, code=1)
    assert "would charge" in ran.out and "status 500" in ran.err


@pytest.mark.parametrize("card", [[], ["--card-on-file"]])
def test_a_previewed_move_to_stripe_is_confirmed_with_what_is_still_ours(books, cli, card):
    by_transfer(books)
    add_charge(books.engine, NAME, SubscriptionCharge(description="Setup", unit_price="5.00"))
    move = ("subscriptions", "move-to-stripe", NAME, "--json", *card)
    shown = cli(*move, "--preview").json
    books.sim.advance(timedelta(minutes=2))
    done = cli(*move, "--confirm", shown["confirmation"]).json
    assert (
        [i["total"] for i in shown["invoices"]]
        == [i["total"] for i in done["invoices"]]
        == ["5.00"]
    )
    assert (done["state"], len(books.invoices(issuer="onerater"))) == (
        ("done", 2) if card else ("awaiting_card", 1)
    )
