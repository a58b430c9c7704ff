"""What people do to the subscriptions that we bill, and the moves between raters."""

from onerater.changes.cancellation import Cancellation, cancel_subscription, resume_subscription
from onerater.changes.charges import SubscriptionCharge, add_charge
from onerater.changes.terms import TermsChange, change_terms
from onerater.moves.calling_off import call_off_move
from onerater.moves.cards import start_card_collection
from onerater.moves.from_stripe import move_from_stripe
from onerater.moves.requests import DIFFERENCES, CardCollection, MoveFromStripe, MoveToStripe
from onerater.moves.to_stripe import move_to_stripe
from tests.simulation.accounts import apply_plans, note_move_begun, observe
from tests.simulation.catalogs import SIDE_PLAN, addons_for, random_plans
from tests.simulation.contracts import random_addons
from tests.simulation.controls import bill_up_to_date
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.subscription import Key, Term

OTHER_PLAN = {"team": "plus", "plus": "team"}
# The model follows whatever a move changes, so the operator accepts it all.
TO_STRIPE, FROM_STRIPE = MoveToStripe(accept=DIFFERENCES), MoveFromStripe(accept=DIFFERENCES)
WITH_CARD = CardCollection(accept=DIFFERENCES)


def _period_end(world, account):
    return world.model.period_at(account.owes, world.now, of_usage=False).end


def _is_unscheduled(world, account):
    return account.owes.ends_at == NEVER and account.owes.terms[-1].start < world.now


def change_our_terms(world, account):
    random, term = world.random, account.owes.term_at(world.now)
    if not _is_unscheduled(world, account):
        return
    plan = random.choice([term.plan, OTHER_PLAN.get(term.plan, term.plan)])
    seats = random.choice([seats for seats in range(1, 10) if seats != term.seats])
    when = random.choice(["now", "now", "period_end"])
    invoice_now, addons, counts = when == "now" and random.random() < 0.5, None, {}
    if world.has_terms and random.random() < 0.6:
        addons = random_addons(random, plan)
        counts = dict.fromkeys(addons_for(plan), 0) | dict(addons)
    request = TermsChange(
        plan=plan,
        seats=seats,
        addons=counts,
        when=when,
        invoice_now=invoice_now,
        rest_of_term="waive",
    )
    account.was_hurried |= invoice_now
    if world.insist(change_terms, account.name, request, logged_as="terms changed"):
        start = world.now if when == "now" else _period_end(world, account)
        account.owes.terms.append(Term(start, plan, seats, addons))
        world.did(f"our terms changed, {when}", f"{account.name}: {request}")


def cancel_or_resume_ours(world, account):
    owes, random = account.owes, world.random
    if owes.ends_at != NEVER:
        if world.insist(resume_subscription, account.name, logged_as="resumed"):
            owes.ends_at = NEVER
            world.did("our cancellation taken back", account.name)
        return
    when = random.choice(["now", "period_end"])
    # Part of a period, and the whole less the rest, may round a cent apart.
    credit_unused = when == "now" and random.random() < 0.5 and bill_up_to_date(world, account)
    request = Cancellation(when=when, credit_unused=credit_unused, rest_of_term="waive")
    if world.insist(cancel_subscription, account.name, request, logged_as="canceled"):
        owes.ends_at = world.now if when == "now" else _period_end(world, account)
        owes.credits_unused_seats = request.credit_unused
        world.did(f"ours cancelled, {when}", f"{account.name}: {request}")


def charge(world, account):
    cents, at_once = world.random.randint(1, 9999), world.random.random() < 0.5
    price = account.money(cents)
    request = SubscriptionCharge(description="Work", unit_price=price, invoice_now=at_once)
    account.was_hurried |= at_once
    if world.insist(add_charge, account.name, request, logged_as="charge added"):
        world.model.adjustments[Key(account.name, "charges")] += cents
        world.did("one-off charge", f"{account.name}: {request}")


def change_prices(world, account):
    plans = random_plans(world.random, *world.currencies, world.has_terms)
    apply_plans(world, plans)
    world.model.catalogs.append((world.now, plans))
    world.did("catalog changed")


def move_to_card(world, account):
    if account.owes.ends_at != NEVER or account.is_declining:
        return
    # Stripe's lines are told apart by their customer, so each has one subscription there.
    if account.owes.terms[-1].plan == SIDE_PLAN:
        return
    # The rest of a year is slow to simulate.
    if account.owes.terms[-1].plan == "annual" and world.random.random() < 0.8:
        return
    if account.stripe_customer:
        world.insist(move_to_stripe, account.name, TO_STRIPE, logged_as="moving to Stripe")
        note_move_begun(world, account)
    elif checkout := ask_for_card(world, account):
        if world.random.random() < 0.1:
            world.did("Checkout never finished", account.name)
        else:
            give_card(world, account, checkout)


def ask_for_card(world, account):
    """The id of the Checkout session, unless it was refused."""
    is_done = world.insist(start_card_collection, account.name, WITH_CARD)
    return is_done and world.result.checkout_url.rpartition("/")[2]


def give_card(world, account, checkout):
    is_redirected = account.owes.currency == "EUR" and world.random.random() < 0.3
    session = world.sim.complete_checkout(checkout, "ideal" if is_redirected else "good")
    if is_redirected:
        world.did("iDEAL in Checkout", account.name)
    account.stripe_customer, account.pays_by_debit = session["customer"], is_redirected
    account.move = "awaiting card"
    world.did("card given in Checkout", account.name)


def call_off(world, account):
    with world.alone():
        world.insist(call_off_move, account.name, attempts=1)
    observe(world)


def move_to_transfer(world, account):
    # Stripe might cancel in mid-period for want of payment, which the model does not follow.
    if account.is_declining or world.stripe_invoices(subscription=account.stripe_id, status="open"):
        return
    if world.insist(move_from_stripe, account.name, FROM_STRIPE, logged_as="moving from Stripe"):
        account.move, account.move_asked_at = "from stripe", world.now
        world.say(f"{account.name} is to move from Stripe")
