"""What the histories must exercise, and counting the terms of the periods that they billed."""

from collections import defaultdict

from tests.simulation.accounts import EXTRAS
from tests.simulation.model.arithmetic import NEVER, share
from tests.simulation.model.catalog import AGGREGATIONS

_ON_BOTH_RATERS = (
    *("phase from mid period", "committed term", "renewal with an uplift", "kept prices"),
    *("minimum per period", "minimum per phase", "minimum that counts all"),
    *(
        "percentage off usage",
        "amount off usage",
        "usage invoiced early",
        "spend threshold reached",
    ),
)
# A dozen histories have all of these.
COMMON = [
    *(f"billed by {aggregation}" for aggregation in AGGREGATIONS.values()),
    *(f"billed at a {name} price" for name in ("unit", "package", "graduated", "volume")),
    *("usage late", "usage replaced", "usage voided", "usage price agreed", "usage on a renewal"),
    *("usage-only invoice collected", "measurement freed and sent again"),
    *("waits for another's lock", "customer with two subscriptions", "tax rate in Stripe"),
    *(f"{stage} on {rater}" for stage in ("discount", "prepaid") for rater in ("us", "stripe")),
    *("shortfall on us", "billed base", "billed sso", "billed discount", "billed at a rate"),
    *("credit bought", "credit given", "credit granted each period", "line of early usage"),
    *("closed days compared", "revenue accrued", "posted on the first open day"),
]
# A run of this many fails if it lacks any of these.
LONG_RUN = 300
EVERYTHING = [
    *COMMON,
    *("move to Stripe", "move from Stripe", "bank transfer", "payment recorded"),
    *("our terms changed, now", "agreed price withdrawn", "invoice reissued", "refund recorded"),
    *("invoice with several tax rates", "prices in several currencies"),
    *("exchange rates entered", "payment in another currency, with bank fees"),
    *("checkout abandoned", "payment disputed", *(f"{extra} in Stripe" for extra in EXTRAS)),
    *(f"{term}, on {rater}" for term in _ON_BOTH_RATERS for rater in ("us", "stripe")),
    *(f"{kind} off {on}, on us" for kind in ("percentage", "amount") for on in ("fees", "all")),
    *("ramp, on us", "contract pause, on us", "tiered seats, on us", "fees in arrears"),
    *("billed on the first of the month", "contract amended, from the past", "repriced"),
    *("shortfall on stripe", "shortfall corrected", "credit expired", "credit returned"),
    *("early invoice, then a move to us", "early invoice, then a move to stripe"),
    *("grant drawn before and after a move", "invoice after a grace period", "invoice approved"),
    *("payout", "payout returned", "payouts on a statement", "payout matched by hand"),
    "books reopened",
]


def count_terms(world):
    for account in world.accounts.values():
        for period in world.model.periods(account.owes, world.now, of_usage=True):
            if period.end <= world.now and not period.stretch.is_free:
                terms = set(_terms_of(world.model, account, period))
                world.record.features.update(f"{t}, on {period.stretch.rater}" for t in terms)
    _count_early_invoices(world)
    _count_grants_across_moves(world)


def _count_grants_across_moves(world):
    raters = defaultdict(set)
    for (key, grant), cents in world.draws.ledger.drawn.items():
        if cents:
            stretch = world.model.subscriptions[key.subscription].stretch_at(key.start)
            raters[key.subscription, grant].add(stretch.rater)
    moved = sum(len(each) > 1 for each in raters.values())
    world.record.features["grant drawn before and after a move"] += moved


def _count_early_invoices(world):
    for action, subject, at in world.books.sql(
        "SELECT action, subject, at FROM activity"
        " WHERE action IN ('usage invoiced early', 'spend threshold reached')"
    ):
        owes = world.model.subscriptions[subject.removeprefix("subscription:")]
        period = world.model.period_at(owes, at, of_usage=True)
        world.record.features[f"{action}, on {period.stretch.rater}"] += 1
        if (rater := owes.stretch_at(period.end).rater) != period.stretch.rater:
            world.record.features[f"early invoice, then a move to {rater}"] += 1


def _terms_of(model, account, period):
    owes, contract = account.owes, account.contract
    phases = [phase for phase, _ in owes.phases_during(period) if phase.start]
    plan = owes.term_at(period.start).plan
    holds = {
        "phase from mid period": any(phase.start > period.start for phase in phases),
        "kept prices": any(old.since <= period.start < old.until for old in owes.old_prices),
        "brought onto current prices": any(old.until <= period.start for old in owes.old_prices),
        "committed term": contract and period.start < (contract.committed_until or period.start),
        "renewal with an uplift": contract
        and contract.uplift
        and (contract.committed_until or NEVER) < period.end,
    }
    if period.stretch.rater == "us":
        holds |= {
            "ramp": any("seats" in p.sets and p.start > owes.terms[0].start for p in phases),
            "contract pause": any(share(pause, period[:2]) for pause in owes.pauses),
            "tiered seats": model.plan_for(owes, plan, period.start).seat_tiers,
        }
    yield from (term for term, is_held in holds.items() if is_held)
    for phase in phases:
        if phase.minimum:
            yield f"minimum per {phase.minimum.per}"
            yield f"minimum that counts {phase.minimum.counts}"
        for discount in phase.discounts:
            yield f"{'amount' if discount.cents else 'percentage'} off {discount.on}"
