"""Prices that are agreed with a customer or kept from an earlier catalog, and ended again."""

from datetime import timedelta
from fractions import Fraction

from onerater.repricing.agreements.deciding import PriceAgreement, negotiate_price, withdraw_price
from onerater.repricing.current_prices import Repricing, bring_onto_current_prices
from tests.simulation.accounts import apply_plans, observe
from tests.simulation.catalogs import random_plans
from tests.simulation.controls import bill_up_to_date
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.old_prices import end_old_prices, keep_old_prices
from tests.simulation.model.subscription import Agreement


def agree_price(world, account):
    random, owes = world.random, account.owes
    if not (account.is_billed_by("us", world.now) or account.is_billed_by("stripe", world.now)):
        return
    plan = owes.term_at(world.now).plan
    meter = random.choice(["envelopes", "envelopes", "mailboxes", "gigabytes", None])
    if meter is None:
        cents = random.randint(100, 3000)
        keys, named = {"seat_price": cents}, {"seat_price": account.money(cents)}
    elif random.random() < 0.5:
        keys = {"included": random.choice([0, 5, 50])}
        named = {"meter": meter, "usage_price": keys}
    else:
        cents = Fraction(random.randint(1, 999), 10)
        keys = {"model": "unit", "tiers": ((None, cents, 0),)}
        named = {"meter": meter, "usage_price": {"model": "unit", "price": account.money(cents)}}
    if meter is None and not _seats_are_billed(world, account):
        return
    if account.is_billed_by("stripe", world.now):
        # The person reads which period is running from the product, so it must have heard.
        world.reconcile_fully()
        if not account.is_billed_by("stripe", world.now):
            return
    request = PriceAgreement(plan=plan, **named)
    if world.insist(negotiate_price, account.customer, request, logged_as="price negotiated"):
        [(number,)] = world.books.sql("SELECT max(id) FROM negotiated_prices")
        agreement = Agreement(plan, meter, keys, _first_unbilled(world, account, meter))
        owes.agreements.append(agreement)
        account.agreements[number] = agreement
        world.did(f"{'usage' if meter else 'seat'} price agreed", f"{account.name}: {named}")


def withdraw_agreement(world, account):
    if not account.agreements:
        agree_price(world, account)
        world.sim.advance(timedelta(seconds=1))
    standing = [n for n, agreement in account.agreements.items() if agreement.until == NEVER]
    if not standing or not account.is_billed_by("us", world.now):
        return
    number = world.random.choice(standing)
    agreement = account.agreements[number]
    if _seats_are_billed(world, account) and world.insist(
        withdraw_price, account.customer, number, logged_as="price withdrawn"
    ):
        agreement.until = _first_unbilled(world, account, agreement.meter)
        world.did("agreed price withdrawn", f"{account.name}: {agreement}")


def keep_prices(world, account):
    """New prices, for newcomers only."""
    plans = random_plans(world.random, *world.currencies, world.has_terms)
    # What a subscription has in Stripe is read from the product, so it must have heard.
    world.reconcile_fully()
    observe(world)
    with world.alone():
        apply_plans(world, plans, keep_prices=True)
        for owes in world.model.subscriptions.values():
            if world.now < owes.ends_at:
                keep_old_prices(world.model, owes, world.now)
        world.model.catalogs.append((world.now, plans))
    world.did("catalog changed, keeping prices")


def reprice(world, account):
    owes, now = account.owes, world.now
    is_stripes = account.is_billed_by("stripe", now)
    if not (owes.old_prices and (is_stripes or account.is_billed_by("us", now))):
        return
    if is_stripes:
        world.reconcile_fully()
    asked = world.random.choice([None, now + timedelta(days=world.random.randint(1, 40))])
    request = Repricing(subscription=account.name, start=asked and asked.isoformat())
    if world.insist(bring_onto_current_prices, request, logged_as="brought onto current prices"):
        start = asked or world.model.period_at(owes, now, of_usage=False).end
        end_old_prices(owes, start, now)
        world.did("repriced", f"{account.name}, from {start}")


def _seats_are_billed(world, account):
    """The model does not know what is billed, so the sweep is first brought up to date."""
    taken_over = "SELECT 1 FROM subscriptions WHERE id = %s AND stripe_sub_id IS NULL"
    is_ours = account.is_billed_by("us", world.now) and world.books.sql(taken_over, [account.name])
    return is_ours and bill_up_to_date(world, account)


def _first_unbilled(world, account, meter):
    running = world.model.period_at(account.owes, world.now, of_usage=meter is not None)
    return running.start if meter or account.owes.fees_in_arrears else running.end
