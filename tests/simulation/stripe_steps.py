"""What people do in Stripe's dashboard, and what happens to their cards."""

from contextlib import suppress

from onerater.sandbox.simulator import Refusal
from tests.simulation.accounts import subscribe_in_stripe
from tests.simulation.billed import stripe_usage_keys
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.subscription import Term
from tests.simulation.our_steps import OTHER_PLAN


def _update(world, account, **parameters):
    return world.sim.request("POST", f"/v1/subscriptions/{account.stripe_id}", **parameters)


def _to_invoice(world, invoice, verb, **parameters):
    return world.sim.request("POST", f"/v1/invoices/{invoice['id']}/{verb}", **parameters)


def _invoices(world, account, status):
    if account.stripe_customer is None:
        return []
    return world.stripe_invoices(customer=account.stripe_customer, status=status)


def change_in_stripe(world, account):
    random, owes, now = world.random, account.owes, world.now
    remote, stretch = world.sim.subscription(account.stripe_id), owes.stretch_at(now)
    if remote["cancel_at"] or _is_special(world, account):
        return
    plan, seats, restart = owes.terms[-1].plan, random.randint(1, 9), {}
    if random.random() < 0.4:
        restart = {"billing_cycle_anchor": {"type": "now"}}
        if stretch.is_free:
            restart = {"trial_end": "now"}
        elif len(remote["items"]["data"]) == 1 and random.random() < 0.4:
            plan = random.choice(["team", "annual"])
    if random.random() < 0.7:
        plan = OTHER_PLAN.get(plan, plan)
    prorations = random.choice(["create_prorations", "always_invoice", "none"])
    change_to(world, account, plan, seats, prorations, restart)


def _is_special(world, account):
    """In a state that takes no ordinary change."""
    remote = world.sim.subscription(account.stripe_id)
    has_no_seats = any(world.now < end for _, end in account.owes.times_without_seats)
    return remote["schedule"] or remote["pending_update"] or has_no_seats


def change_to(world, account, plan, seats, prorations, restart):
    owes, now, remote = account.owes, world.now, world.sim.subscription(account.stripe_id)
    item = {"id": remote["items"]["data"][0]["id"], "price": f"price_{plan}", "quantity": seats}
    _update(world, account, items=[item], proration_behavior=prorations, **restart)
    if plan != owes.terms[-1].plan:
        world.unreconciled_changes.append(now)
    owes.terms.append(Term(now, plan, seats))
    world.did("plan or seats changed in Stripe", f"{account.name}: {seats} on {plan}, {prorations}")
    if restart:
        stretch = owes.stretch_at(now)
        owes.begin(stretch._replace(start=now, anchor=now, is_free=False))
        world.did("trial ended early" if stretch.is_free else "anchor reset in Stripe")


def cancel_or_resume_in_stripe(world, account):
    random = world.random
    if _is_special(world, account):
        cancel_now(world, account)
    elif world.sim.subscription(account.stripe_id)["cancel_at"]:
        _update(world, account, cancel_at_period_end=False)
        world.did("Stripe's cancellation taken back", account.name)
    elif random.random() < 0.4:
        _update(world, account, cancel_at_period_end=True)
        world.did("cancelled in Stripe, period_end", account.name)
    else:
        cancel_now(world, account, invoice_now=random.random() < 0.5, prorate=random.random() < 0.5)


def cancel_now(world, account, **options):
    world.sim.request("DELETE", f"/v1/subscriptions/{account.stripe_id}", **options)
    world.did("cancelled in Stripe, now", f"{account.name}: {options}")


def subscribe_again(world, account):
    owes = account.owes
    last = owes.stretch_at(min(owes.ends_at, world.now))
    if owes.ends_at < world.now and last.rater == "stripe" and not account.is_declining:
        world.did("subscribed again in Stripe", account.name)
        owes.begin(last._replace(start=owes.ends_at, is_free=True))
        owes.ends_at = NEVER
        # A card that Checkout collected was set on the old subscription, not on the customer.
        customer = world.sim.request("GET", f"/v1/customers/{account.stripe_customer}")
        if not customer["invoice_settings"]["default_payment_method"]:
            world.sim.set_card(account.stripe_customer, "good")
        subscribe_in_stripe(world, account, "team", world.random.randint(1, 9))


def change_card(world, account):
    account.is_declining, account.pays_by_debit = not account.is_declining, False
    world.sim.set_card(account.stripe_customer, "declining" if account.is_declining else "good")
    world.did("card declining" if account.is_declining else "card mended", account.name)
    if not account.is_declining:
        for invoice in _invoices(world, account, "open"):
            # A debit may be on its way.
            with suppress(Refusal):
                _to_invoice(world, invoice, "pay")


def pay_what_stripe_has_given_up_on(world):
    """Stripe charges no card for an unpaid subscription's own invoices, even a good one."""
    for invoice in world.stripe_invoices(status="open"):
        is_untried = not invoice["attempt_count"] and not invoice["next_payment_attempt"]
        if is_untried and invoice["billing_reason"] != "manual":
            _to_invoice(world, invoice, "pay")
            world.did("invoice of an unpaid subscription paid by hand", invoice["id"])


def pause_or_resume_collection(world, account):
    account.is_paused = not account.is_paused
    behavior = world.random.choice(["keep_as_draft", "void", "mark_uncollectible"])
    _update(world, account, pause_collection={"behavior": behavior} if account.is_paused else "")
    world.did(f"collection paused, {behavior}" if account.is_paused else "collection resumed")


def fail_finalization(world, account):
    for draft in _invoices(world, account, "draft")[-1:]:
        world.sim.fail_finalization(draft["id"])
        world.say(f"{draft['id']} cannot be finalised")


def edit_draft(world, account):
    random, keys = world.random, stripe_usage_keys(world)
    for draft in _invoices(world, account, "draft")[-1:]:
        ours = [line for line in draft["lines"]["data"] if line["id"] in keys]
        if ours and random.random() < 0.7:
            line = {
                "id": random.choice(ours)["id"],
                "behavior": random.choice(["delete", "unassign"]),
            }
            _to_invoice(world, draft, "remove_lines", lines=[line])
            world.did(f"our line taken off a draft, {line['behavior']}", draft["id"])
        elif draft["billing_reason"] == "manual":
            return
        elif random.random() < 0.5:
            # Stripe's payloads contain only the first ten lines.
            lines = [{"amount": 100, "description": "By hand"}] * random.choice([1, 10])
            _to_invoice(world, draft, "add_lines", lines=lines)
            world.did("lines added to a draft by hand", draft["id"])
        else:
            with suppress(Refusal):
                _to_invoice(world, draft, "finalize", auto_advance=True)
                world.did("draft finalised early", draft["id"])
                give_up_or_revise(world, account, or_pay=True)


def give_up_or_revise(world, account, *, or_pay=False):
    verbs = ["void", "revise", "mark_uncollectible", *["pay"] * or_pay]
    for invoice in _invoices(world, account, "open")[-1:]:
        with suppress(Refusal):
            if (verb := world.random.choice(verbs)) == "revise":
                source = {"action": "revision", "invoice": invoice["id"]}
                revision = world.sim.request("POST", "/v1/invoices", from_invoice=source)
                world.did("Stripe's invoice: revise", f"{invoice['id']} as {revision['id']}")
                _to_invoice(world, revision, "pay")
            else:
                _to_invoice(world, invoice, verb)
                world.did(f"Stripe's invoice: {verb}", invoice["id"])


def refund_in_stripe(world, account):
    if account.stripe_customer is None:
        return
    paid = [i for i in _invoices(world, account, "paid") if i["amount_paid"]]
    for invoice in world.random.sample(paid, min(1, len(paid))):
        payments = world.sim.request("GET", "/v1/invoice_payments", invoice=invoice["id"])["data"]
        with suppress(Refusal):
            intent = payments[0]["payment"]["payment_intent"]
            world.sim.request("POST", "/v1/refunds", payment_intent=intent, amount=25)
            world.did("refund in Stripe", invoice["id"])
