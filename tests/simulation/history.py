"""One random history: a few customers, about two months, and a storm of faults."""

from dataclasses import fields
from datetime import UTC, datetime, timedelta
from random import Random

from onerater.sandbox.simulator import Quirks
from tests.simulation import (
    contract_steps,
    controls,
    currency_steps,
    early_steps,
    money_steps,
    our_steps,
    prepaid_steps,
    price_steps,
    stripe_states,
    stripe_steps,
    taxes,
    usage_steps,
)
from tests.simulation.accounts import EXTRAS, observe, set_up, sign_up
from tests.simulation.catalogs import SIDE_PLAN
from tests.simulation.checks import check, settle
from tests.simulation.closing_steps import Accountant
from tests.simulation.faults import Storm
from tests.simulation.our_steps import OTHER_PLAN
from tests.simulation.payout_steps import Treasury
from tests.simulation.remedies import attend_to_findings
from tests.simulation.world import open_world

_ROUNDS = 20
_API_VERSIONS = [None, "2025-03-31.basil", "2024-06-20", "2020-08-27"]
_ZONES = ["UTC", "Europe/Berlin", "America/Los_Angeles", "Asia/Kolkata"]
_CURRENCIES = ["EUR", "EUR", "USD", "JPY"]
_PLANS = ["team"] * 6 + ["plus"] * 3 + ["annual"] * 2 + ["quarterly"]

# Each step with its weight.
_ANYONES = {
    usage_steps.correct_usage: 6,
    money_steps.credit_usage: 4,
    money_steps.credit_charge: 1,
    stripe_steps.give_up_or_revise: 2,
    stripe_steps.refund_in_stripe: 1,
    stripe_steps.subscribe_again: 1,
    stripe_states.abandon_checkout: 1,
    stripe_states.dispute_or_decide: 2,
    our_steps.change_prices: 0.5,
    price_steps.agree_price: 3,
    price_steps.withdraw_agreement: 2,
    currency_steps.enter_rates: 2,
    taxes.change_sellers_rate: 1,
    taxes.change_customers_rate: 2,
}
_OURS = {
    our_steps.change_our_terms: 4,
    our_steps.cancel_or_resume_ours: 2,
    our_steps.charge: 2,
    our_steps.move_to_card: 4,
    money_steps.receive_statement: 6,
    money_steps.undo_match: 2,
    money_steps.pay_or_undo: 4,
    currency_steps.pay_from_abroad: 2,
    money_steps.write_off_debt: 2,
    money_steps.reissue: 3,
    money_steps.refund_credit: 3,
}
_STRIPES = {
    stripe_steps.change_in_stripe: 4,
    stripe_steps.cancel_or_resume_in_stripe: 2,
    stripe_steps.change_card: 2,
    stripe_steps.pause_or_resume_collection: 1.5,
    our_steps.move_to_transfer: 1.5,
    stripe_states.upgrade_unpaid: 2,
    stripe_states.schedule_change: 1,
    stripe_states.move_billing_date: 1,
    stripe_states.pause_or_resume: 1.5,
    stripe_states.pay_by_debit: 1,
}
_WITH_TERMS = {
    contract_steps.sign_or_amend: 7,
    early_steps.invoice_early: 5,
    early_steps.set_spend_threshold: 2,
    price_steps.keep_prices: 2,
    price_steps.reprice: 2,
    prepaid_steps.grant: 5,
    prepaid_steps.void_usage_that_it_paid_for: 3,
    prepaid_steps.withdraw: 1,
}
_ON_DRAFTS = {stripe_steps.edit_draft: 5, stripe_steps.fail_finalization: 1}


def has_terms(seed):
    """A third of the histories have only plans with seats and usage."""
    return seed % 3 != 0


def run_history(url, seed, record):
    random = Random(f"account {seed}")
    start = datetime(2027, random.randint(1, 12), 1, tzinfo=UTC)
    start += timedelta(days=random.choice([0, 14, 27, 28, 29, 30]), seconds=random.randrange(86400))
    quirks, version = _random_quirks(random), random.choice(_API_VERSIONS)
    record.trace.append(f"seed {seed}, payloads {version or 'current'}, {quirks}")
    record.features[f"payloads {version or 'current'}"] += 1
    currencies = random.choices(_CURRENCIES, k=2)
    with open_world(
        url, seed, start, quirks, version, record, currencies, has_terms(seed)
    ) as world:
        world.names_metered_price = random.random() < 0.5
        if random.random() < 0.25:
            world.first_currency = "GBP"
            world.did("prices in several currencies")
        if world.has_terms:
            world.controls = controls.random_controls(random)
            world.say(str(world.controls))
        set_up(world)
        treasury, accountant = Treasury(world, seed), Accountant(world, seed)
        world.weather = Storm(Random(f"faults {seed}"))
        for name, rater in (
            ("acme", "stripe"),
            ("bolt", "us"),
            ("cove", random.choice(["stripe", "us"])),
        ):
            world.sim.advance(timedelta(seconds=random.choice([1, 600, 200_000])))
            _sign_up_at_random(world, name, rater)
        if random.random() < 0.5:
            _add_second_subscription(world, random.choice(list(world.accounts.values())))
        if world.has_terms:
            _agree_first_terms(world)
        for _ in range(_ROUNDS):
            _play_round(world)
            treasury.take_a_step()
            accountant.take_a_step()
        settle(world)
        check(world)
        treasury.check()
        accountant.compare()


def _random_quirks(random):
    flags = {f.name: random.random() < 0.5 for f in fields(Quirks) if isinstance(f.default, bool)}
    # Without a head office there is no Stripe Tax to try.
    flags["tax_settings_complete"] = True
    return Quirks(
        **flags,
        final_invoice_reason=random.choice(["subscription_cycle", "subscription_update"]),
        account_api_version=random.choice(_API_VERSIONS),
        draft_delay_seconds=random.choice([0, 56, 191]),
        payment_retry_days=random.choice([(1,), (3, 5, 7)]),
        after_failed_payments=random.choice(["unpaid", "canceled", "past_due"]),
    )


def _sign_up_at_random(world, name, rater):
    random = world.random
    plan = random.choice(_PLANS)
    is_metered = rater == "stripe" and plan == "team" and random.random() < 0.25
    trial_days, zone = random.choice([0, 0, 0, 14]), random.choice(_ZONES)
    extras = [e for e in EXTRAS[: None if plan in OTHER_PLAN else -2] if random.random() < 0.3]
    more = {"trial_days": trial_days, "is_metered": is_metered, "extras": extras}
    sign_up(world, name, rater, plan, zone=zone, has_terms=world.has_terms, **more)


def _add_second_subscription(world, first):
    more = {"customer": first.name, "zone": first.owes.zone, "has_terms": world.has_terms}
    sign_up(world, f"{first.name}-2", "us", SIDE_PLAN, **more)
    world.did("customer with two subscriptions")


def _agree_first_terms(world):
    for account in world.accounts.values():
        if account.stripe_id and world.random.random() < 0.7:
            contract_steps.sign_or_amend(world, account)
        if world.random.random() < 0.4:
            prepaid_steps.grant(world, account)


def _play_round(world):
    random, storm = world.random, world.weather
    _move_clock(world)
    observe(world)
    # Stripe keeps events for 30 days, after which nothing may say when a plan was changed.
    if any(world.now - change > timedelta(days=8) for change in world.unreconciled_changes):
        world.reconcile_fully()
    if random.random() < (0.25 if storm.is_deaf else 0.03):
        storm.is_deaf = not storm.is_deaf
        world.did("every webhook is lost" if storm.is_deaf else "webhooks arrive again")
    if random.random() < 0.6:
        usage_steps.report_random_usage(world)

    def start_background():
        world.background = lambda: None
        usage_steps.start_senders(world)
        world.start_webhooks(shuffled=True)
        odds = [
            ("sweep", 0.3),
            ("sweep", 0.1),
            ("upkeep", 0.4),
            ("upkeep", 0.1),
            ("reconcile", 0.07),
        ]
        odds += [("thresholds", 0.5)] * any(a.is_invoiced_early for a in world.accounts.values())
        world.start_jobs(*(job for job, chance in odds if random.random() < chance))
        if any(account.move == "awaiting card" for account in world.accounts.values()):
            world.start_jobs("cards")

    world.background = start_background
    if world.controls.approval_above and random.random() < 0.5:
        controls.approve(world, random.choice(list(world.accounts.values())))
    if random.random() < 0.25:
        attend_to_findings(world)
    else:
        _take_a_step(world)
    # When a move begins decides where it takes effect, so that instant must be a single one.
    world.may_stall = all(account.move != "awaiting card" for account in world.accounts.values())
    world.background()
    world.run()
    observe(world)


def _take_a_step(world):
    random, steps = world.random, _ANYONES | (_WITH_TERMS if world.has_terms else {})
    drafted = {draft["customer"] for draft in world.stripe_invoices(status="draft")}
    accounts = list(world.accounts.values())
    account = random.choice(accounts + [a for a in accounts if a.stripe_customer in drafted])
    if account.is_billed_by("us", world.now):
        steps = steps | _OURS
    elif account.is_billed_by("stripe", world.now):
        steps = steps | _STRIPES
    elif account.move in ("to stripe", "from stripe"):
        steps = steps | {our_steps.call_off: 4}
    if account.stripe_customer in drafted:
        steps = steps | {step: 3 * weight for step, weight in _ON_DRAFTS.items()}
    random.choices(list(steps), list(steps.values()))[0](world, account)


def _move_clock(world):
    """Mostly to where things happen: just after a boundary, or within a draft's hour."""
    random, now = world.random, world.now
    is_busy = any(draft["auto_advance"] for draft in world.stripe_invoices(status="draft"))
    longest = random.choice([1800, 1800, 7200] if is_busy else [7200, 8 * 86400, 20 * 86400])
    until = now + timedelta(seconds=random.randint(10, longest))
    if world.has_unanswered_write and random.random() < 0.3:
        world.suffered("idempotency key expired before the retry")
        until = now + timedelta(hours=25)
    elif (boundary := min(world.model.next_boundaries(now), default=until)) < until:
        until = boundary + timedelta(seconds=random.choice([1, 100, 200, 400]))
    world.has_unanswered_write = False
    world.sim.advance_to(until)
    while world.now in world.model.next_boundaries(world.now - timedelta(seconds=1)):
        world.sim.advance(timedelta(seconds=1))
