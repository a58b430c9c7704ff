"""Checks of contracts and prepaid credit, beyond the sums on the invoices."""

from collections import Counter
from datetime import timedelta

from onerater.prepaid.views import list_grants
from tests.simulation.billed import purchase_of, stripe_usage_keys, to_periods_end
from tests.simulation.catalogs import cents_of
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.prepaid import recurring_grants
from tests.simulation.model.subscription import Key

_SECOND = timedelta(seconds=1)


def wrong_terms(world, owed):
    yield from world.draws.faults
    yield from _wrong_stages(world, owed)
    yield from _wrong_grants(world)
    yield from _wrong_recurring_grants(world)
    early = world.books.sql("SELECT 1 FROM invoice_lines WHERE type = 'early_usage'")
    world.record.features["line of early usage"] += len(early)
    world.record.features["credit returned"] += world.draws.returns


def _wrong_stages(world, owed):
    """Stripe's lines are net of the later stages, so each is also compared as it was rated."""
    rated = Counter()
    for row in world.books.sql("SELECT * FROM measurements WHERE replaces IS NULL"):
        key = Key(row.subscription, row.meter or row.stage, row.period_start, row.period_end)
        rated[to_periods_end(world, key)] += cents_of(row.amount, row.currency)
        world.record.features["billed at a rate"] += bool(row.meter and row.rate)
        world.record.features[f"{row.stage} corrected"] += not row.meter and row.part > 1
    for key in sorted({key for key in (*owed, *rated) if key.end}, key=str):
        if owed[key] != rated[key]:
            yield f"misrated: {key}: owed {owed[key]}, rated {rated[key]}"
        elif owed[key] and key.item in ("discount", "shortfall", "prepaid"):
            rater = world.model.subscriptions[key.subscription].stretch_at(key.start).rater
            world.record.features[f"{key.item} on {rater}"] += 1


def _wrong_grants(world):
    model, voided = world.model, voided_purchases(world)
    customers = {account.customer for account in world.accounts.values()}
    listed = {g.id: g for name in customers for g in list_grants(world.engine, name).items}
    for id, grant in model.grants.items():
        left = world.draws.ledger.left_of(grant)
        if left < 0:
            yield f"prepaid: {id} is overdrawn by {-left}"
        # What has expired remains until the periods that it covers are rated.
        allowed = {left, 0} if grant.expires <= world.now else {left}
        if id in model.withdrawn | voided:
            allowed = {0}
        if (remaining := cents_of(listed[id].remaining, grant.purse[1])) not in allowed:
            yield f"prepaid: {remaining} remains of {id}, and not {allowed}"
        world.record.features["credit expired"] += bool(left) and not remaining
    for row in world.books.sql("SELECT * FROM prepaid_grants WHERE kind <> 'recurring'"):
        if row.id not in model.grants:
            if row.is_in_force:
                yield f"prepaid: {row.id} was refused, and is in force"
        elif (row.expires_at or NEVER, row.starts_at) != model.grants[row.id][:2]:
            yield f"prepaid: {row.id} is valid from {row.starts_at} to {row.expires_at}"


def voided_purchases(world):
    """Those whose invoice Stripe has voided, or has refused, of which a finding must then tell."""
    refused = world.books.sql("SELECT subject FROM findings WHERE kind = 'prepaid_not_invoiced'")
    void, standing = {row.subject for row in refused}, set()
    for invoice in world.stripe_invoices():
        if (grant := purchase_of(world, invoice)) and invoice["status"] != "draft":
            (void if invoice["status"] == "void" else standing).add(grant)
    return void - standing


def waiting_shortfalls(world):
    """A shortfall waits for the next invoice if Stripe's renewal has fees for its period."""
    model, rated = world.model, "SELECT subscription, period_start FROM measurements"
    rated = set(map(tuple, world.books.sql(f"{rated} WHERE stage = 'shortfall'")))
    for account in world.accounts.values():
        owes = account.owes
        renewed = model.period_at(owes, world.now, of_usage=False).start
        if not (account.stripe_id and _renewal_has_earlier_fees(world, account, renewed)):
            continue
        for ended in list(model.periods(owes, renewed - _SECOND, of_usage=True))[-1:]:
            minimums = [phase.minimum for phase, _ in owes.phases_during(ended) if phase.minimum]
            reads_fees = any(minimum.counts == "all" for minimum in minimums)
            if reads_fees and (account.name, ended.start) not in rated:
                yield Key(account.name, "shortfall", ended.start, ended.end)


def _renewal_has_earlier_fees(world, account, renewed):
    ours, renewed = stripe_usage_keys(world), renewed.timestamp()
    return any(
        line["id"] not in ours and line["period"]["start"] < renewed <= invoice["created"]
        for invoice in world.stripe_invoices(subscription=account.stripe_id)
        for line in invoice["lines"]["data"]
    )


def has_left_a_commitment(world, name):
    account = world.accounts[name]
    is_ending = account.stripe_id and world.sim.subscription(account.stripe_id)["cancel_at"]
    return account.contract.committed_until and (is_ending or account.owes.ends_at != NEVER)


def took_a_contract_to_stripe(world, name):
    owes = world.accounts[name].owes
    return owes.phases and owes.moved_to_stripe_at(NEVER)


def _wrong_recurring_grants(world):
    for name, owes in world.model.subscriptions.items():
        due = recurring_grants(world.model, owes, world.now)
        made = {
            row.starts_at: (cents_of(row.amount, row.currency), row.expires_at or NEVER)
            for row in world.books.sql(
                "SELECT * FROM prepaid_grants WHERE subscription = %s", [name]
            )
        }
        world.record.features["credit granted each period"] += len(made)
        running = world.model.period_at(owes, world.now, of_usage=True)
        for start in due.keys() | made.keys():
            # The running period's may wait for its first rating.
            may_wait = start not in made and start == running.start and world.now < running.end
            agreed = world.accounts[name].granted_before.get(start, [due.get(start)])
            allowed = [(cents, end) for cents, ends in filter(None, agreed) for end in ends]
            if made.get(start) not in allowed and not may_wait:
                yield f"prepaid: {name} has {made.get(start)} from {start}, not {allowed}"
