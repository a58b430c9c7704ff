"""The states of ordinary Stripe accounts: unpaid attempts, schedules, pauses, debits, disputes."""

from contextlib import suppress
from datetime import timedelta

from onerater.sandbox.simulator import Refusal
from tests.simulation.accounts import UPGRADE_SEATS_MIN, from_seconds, observe
from tests.simulation.billed import stripe_usage_keys
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.subscription import Term
from tests.simulation.our_steps import OTHER_PLAN


def _post(world, account, verb="", **parameters):
    return world.sim.request("POST", f"/v1/subscriptions/{account.stripe_id}{verb}", **parameters)


def abandon_checkout(world, account):
    """It names a subscription that exists, and is never paid."""
    attempt = world.sim.request(
        "POST",
        "/v1/subscriptions",
        customer=account.stripe_customer or world.sim.create_customer(),
        currency=world.currencies[0].lower(),
        items=[{"price": "price_plus", "quantity": 1000}],
        metadata={"onerater_subscription": account.name, "onerater_customer": account.customer},
        payment_behavior="default_incomplete",
    )
    assert attempt["status"] == "incomplete"
    world.abandoned.add(attempt["id"])
    world.did("checkout abandoned", f"{account.name}: {attempt['id']}")


def upgrade_unpaid(world, account):
    """The card declines, so the upgrade takes effect only if it is paid within a day."""
    term = account.owes.terms[-1]
    if not (plain := _plain(world, account)) or term.plan not in OTHER_PLAN:
        return
    plan, seats = OTHER_PLAN[term.plan], UPGRADE_SEATS_MIN + next(world.serials)
    item = {"id": plain["items"]["data"][0]["id"], "price": f"price_{plan}", "quantity": seats}
    world.sim.set_card(account.stripe_customer, "declining")
    options = {"payment_behavior": "pending_if_incomplete", "proration_behavior": "always_invoice"}
    remote = _post(world, account, items=[item], **options)
    account.awaited = Term(None, plan, seats)
    world.did("upgrade awaiting payment", f"{account.name}: {seats} on {plan}")
    world.sim.set_card(account.stripe_customer, "good")
    if remote["pending_update"] and world.random.random() < 0.5:
        # Within a minute, either instant may count, by which of Stripe's words arrive.
        world.sim.advance(timedelta(seconds=world.random.choice([90, 600, 20_000])))
        with suppress(Refusal):
            world.sim.request("POST", f"/v1/invoices/{remote['latest_invoice']}/pay")
    observe(world)


def schedule_change(world, account):
    term = account.owes.terms[-1]
    if not (plain := _plain(world, account)) or len(plain["items"]["data"]) > 1:
        return
    plan, seats = OTHER_PLAN.get(term.plan, term.plan), 10 + next(world.serials)
    path = "/v1/subscription_schedules"
    schedule = world.sim.request("POST", path, from_subscription=account.stripe_id)
    kept = {"default_tax_rates": [rate["id"] for rate in plain["default_tax_rates"]]}
    running = {edge: schedule["phases"][0][edge] for edge in ("start_date", "end_date")}
    running["items"] = [{"price": f"price_{term.plan}", "quantity": term.seats}]
    following = {"items": [{"price": f"price_{plan}", "quantity": seats}]}
    world.sim.request("POST", f"{path}/{schedule['id']}", phases=[running | kept, following | kept])
    account.awaited = Term(None, plan, seats)
    world.did("change scheduled in Stripe", f"{account.name}: {seats} on {plan}")


def move_billing_date(world, account):
    """Stripe calls the time until then a trial, but only its seats are free."""
    if _plain(world, account):
        owes, until = account.owes, world.now + timedelta(days=world.random.choice([5, 20, 45]))
        _post(world, account, trial_end=until, proration_behavior="none")
        owes.begin(owes.stretches[-1]._replace(start=world.now, anchor=until))
        owes.times_without_seats.append((world.now, until))
        world.did("billing date moved in Stripe", f"{account.name}, to {until}")


def pause_or_resume(world, account):
    owes, remote = account.owes, world.sim.subscription(account.stripe_id)
    if remote["status"] == "paused":
        options = {"payment_behavior": "resume_on_payment_success"}
        remote = _post(world, account, "/resume", billing_cycle_anchor={"type": "now"}, **options)
        account.resumptions[world.now] = remote["latest_invoice"]
        world.did("resumption asked for in Stripe", account.name)
        observe(world)
    elif _plain(world, account):
        nothing = {"type": "none"}
        bill_for = {"unused_time_from": nothing, "outstanding_usage_through": nothing}
        _post(world, account, "/pause", bill_for=bill_for)
        owes.times_without_seats.append((world.now, NEVER))
        world.did("paused in Stripe", account.name)


def pay_by_debit(world, account):
    """Its invoices stay open for days, and can be neither credited nor voided meanwhile."""
    if account.owes.currency == "EUR" and _plain(world, account):
        world.sim.set_card(account.stripe_customer, "sepa")
        account.pays_by_debit = True
        world.did("SEPA debit", account.name)


def dispute_or_decide(world, account):
    if account.dispute:
        (dispute, has_usage), account.dispute = account.dispute, None
        # A correction of usage that was never paid for waits for a person, outside the model.
        is_won = has_usage or world.random.random() < 0.5
        world.sim.close_dispute(dispute, is_won)
        world.did("dispute won" if is_won else "dispute lost", dispute)
    elif account.stripe_customer and not _has_invoice_on_its_way(world, account):
        paid = world.stripe_invoices(customer=account.stripe_customer, status="paid")
        for invoice in [invoice for invoice in paid if invoice["amount_paid"]][-1:]:
            keys = stripe_usage_keys(world)
            has_usage = any(line["id"] in keys for line in invoice["lines"]["data"])
            with suppress(Refusal):
                account.dispute = world.sim.dispute(invoice["id"]), has_usage
                world.did("payment disputed", invoice["id"])


def _has_invoice_on_its_way(world, account):
    """A dispute may cancel it, and the model does not follow Stripe's seats through that."""
    if not account.stripe_id:
        return False
    remote = world.sim.subscription(account.stripe_id)
    start = world.model.period_at(account.owes, world.now, of_usage=False).start
    return remote["pending_update"] or world.now < start + timedelta(minutes=5)


def _plain(world, account):
    """Stripe's subscription, if it simply runs, and its period has not just begun or ended."""
    remote = world.sim.subscription(account.stripe_id)
    period = remote["items"]["data"][0]
    start, end = (from_seconds(period[f"current_period_{edge}"]) for edge in ("start", "end"))
    is_special = any(remote[key] for key in ("cancel_at", "schedule", "pending_update"))
    is_troubled = account.is_declining or account.is_paused or account.pays_by_debit
    is_plain = remote["status"] == "active" and not is_special and not is_troubled
    return remote if is_plain and start < world.now < end else None
