"""A few short stories, each told again with one fault at each of its commits and calls in turn.

A story sets its scene in calm weather, and returns the part that is to be interrupted.
"""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

from onerater.sandbox.simulator import Quirks
from tests.simulation import (
    contract_steps,
    money_steps,
    our_steps,
    prepaid_steps,
    stripe_steps,
    usage_steps,
)
from tests.simulation.accounts import observe, set_up, sign_up
from tests.simulation.catalogs import SIDE_PLAN
from tests.simulation.checks import check, settle
from tests.simulation.faults import Calm, Once
from tests.simulation.model.contract import Contract
from tests.simulation.model.subscription import Discount, Minimum
from tests.simulation.world import Record, open_world

_START = datetime(2027, 4, 1, 9, tzinfo=UTC)
MAY = datetime(2027, 5, 1, 9, 1, tzinfo=UTC)


def customer_with_usage(world, rater, name="acme"):
    account = sign_up(world, name, rater)
    world.pass_time(world.now + timedelta(days=10))
    world.work("sweep")
    for meter in ("envelopes", "mailboxes"):
        event = usage_steps.report(world, account, meter, world.now - timedelta(days=1), 100)
        world.unacknowledged_batches.append([event])
    usage_steps.start_senders(world)
    world.run()
    return account


def renewal(world):
    """The retries come after the idempotency key has expired."""
    customer_with_usage(world, "stripe")
    world.sim.advance_to(MAY)

    def renew():
        world.start_webhooks()
        world.run()
        world.sim.advance(timedelta(hours=25))
        world.pass_time(world.now + timedelta(hours=2))

    return renew


def cancellation(world):
    stripe_steps.cancel_now(world, customer_with_usage(world, "stripe"))

    def raise_final_invoice():
        world.pass_time(world.now)
        world.work("upkeep")

    return raise_final_invoice


def move_to_stripe(world):
    account = customer_with_usage(world, "us")

    def move():
        our_steps.give_card(world, account, our_steps.ask_for_card(world, account))
        world.pass_time(world.now)
        world.work("cards")

    return move


def move_from_stripe(world):
    account = customer_with_usage(world, "stripe")

    def move():
        our_steps.move_to_transfer(world, account)
        world.pass_time(MAY)
        world.work("upkeep", "sweep")

    return move


def sweep(world):
    """Beside it are a second sweep, a late event, and a subscription of Stripe's that is due."""
    customer_with_usage(world, "stripe", "bolt")
    account = customer_with_usage(world, "us")
    world.sim.advance_to(MAY + timedelta(days=10))
    event = usage_steps.report(world, account, "envelopes", MAY, 100)

    def bill():
        world.unacknowledged_batches.append([event])
        world.start("sender", usage_steps.send, world, world.unacknowledged_batches[0])
        world.start_jobs("sweep", "sweep")
        world.run()

    return bill


def contracts_with_one_grant(world):
    """A customer has a contract on each rater, and credit that pays for only part of both."""
    transfer = sign_up(world, "acme-2", "us", SIDE_PLAN, customer="acme")
    card = customer_with_usage(world, "stripe")
    terms = {
        "discounts": (Discount("usage", Fraction(20)),),
        "minimum": Minimum(90_000, "period", "all"),
    }
    for account in (card, transfer):
        contract = Contract({account.owes.terms[0].start: terms})
        assert contract_steps.put_in_force(world, account, contract)
    prepaid_steps.give(world, card, 70_000, 0, _START)
    prepaid_steps.give(world, card, 30_000, 25_000, _START, MAY + timedelta(days=20))
    world.pass_time(world.now)
    world.sim.advance_to(MAY)

    def bill():
        world.start_jobs("sweep", "sweep")
        world.start_webhooks()
        world.run()

    return bill


contracts_with_one_grant.has_terms = True


def bank_import(world):
    account = customer_with_usage(world, "us")
    for _ in range(3):
        money_steps.transfer(world, account)
    return lambda: money_steps.import_transfers(world)


STORIES = (
    renewal,
    cancellation,
    move_to_stripe,
    move_from_stripe,
    sweep,
    contracts_with_one_grant,
    bank_import,
)


def points_of(story, url):
    """Every commit and call, before and after, as the story runs with no fault."""
    tell(story, url, weather := Once(), Record())
    return weather.points


def tell(story, url, weather, record):
    has_terms = getattr(story, "has_terms", False)
    with open_world(url, 0, _START, Quirks(), None, record, has_terms=has_terms) as world:
        set_up(world)
        eventful_part = story(world)
        world.weather = weather
        eventful_part()
        world.weather = Calm()
        observe(world)
        settle(world)
        check(world)
