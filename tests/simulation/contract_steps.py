"""Contracts are signed and amended."""

from datetime import timedelta

from onerater.changes.contracts.amending import Consent
from onerater.changes.contracts.applying import apply_contract
from onerater.subscriptions.contract import Contract as ContractFile
from tests.simulation import contracts
from tests.simulation.model.contract import Contract
from tests.simulation.model.prepaid import recurring_grants

_CONSENT = Consent(correct=True, rest_of_term="waive")


def sign_first_contract(world, account):
    """It creates the subscription, which the model has begun already."""
    random, owes = world.random, account.owes
    term = owes.terms[0]
    first = contracts.random_usage_terms(random, with_fees=True)
    first |= contracts.random_fee_terms(random, term.plan)
    first |= {"plan": term.plan, "seats": term.seats, "addons": term.addons}
    contract = _with_more(world, account, Contract({term.start: first}), with_fees=True)
    assert put_in_force(world, account, contract), "a first contract was refused"


def sign_or_amend(world, account):
    """From some time on, all is agreed anew. That may be in the running period's past."""
    random, owes = world.random, account.owes
    is_ours = account.is_billed_by("us", world.now)
    if not is_ours and account.is_billed_by("stripe", world.now):
        # The person reads the subscription from the product, so it must have heard.
        world.reconcile_fully()
    elif not is_ours:
        return
    running = world.model.period_at(owes, world.now, of_usage=True)
    past = running.start + (world.now - running.start) * random.random()
    since = random.choice([running.start, past.replace(microsecond=0), world.now, running.end])
    named = contracts.random_usage_terms(random, with_fees=is_ours)
    if is_ours:
        named |= contracts.random_fee_terms(random, owes.term_at(since).plan)
    if not (old := account.contract):
        contract = _with_more(world, account, Contract({since: named}), with_fees=is_ours)
    else:
        first = min(old.named)
        kept = {start: keys for start, keys in old.named.items() if start < since}
        if (minimum := owes.phase_at(since).minimum) and minimum.per == "phase":
            # An amendment must say what becomes of it.
            named = {"minimum": minimum} | named
        if since <= first:
            named = {
                key: old.named[first][key]
                for key in ("plan", "seats", "addons")
                if key in old.named[first]
            } | named
        contract = old._replace(named=kept | {since: named})
    if put_in_force(world, account, contract):
        when = "from the past" if since < world.now else "from now or later"
        world.did(f"contract {'amended' if old else 'signed later'}, {when}")


def _with_more(world, account, contract, *, with_fees):
    """Adds later phases, and perhaps a committed term, a renewal and a pause."""
    random, owes, [start] = world.random, account.owes, contract.named
    periods = world.model.periods(owes, start + timedelta(days=130), of_usage=True)
    boundaries, first = [period.end for period in periods], max(start, world.now)
    for _ in range(random.choice([0, 1, 1, 2])):
        start = contracts.random_moment(random, boundaries, start)
        contract.named[start] = contracts.random_usage_terms(random, with_fees=with_fees)
        if with_fees:
            contract.named[start] |= contracts.random_fee_terms(random, owes.term_at(first).plan)
    if random.random() < 0.5:
        until = contracts.random_moment(random, boundaries, max(start, first))
        contract = contract._replace(committed_until=until, uplift=random.choice([None, 0, 7]))
    if with_fees and random.random() < 0.25:
        start = contracts.random_moment(random, boundaries, first)
        pause = start, contracts.random_moment(random, boundaries, start)
        contract = contract._replace(pauses=(pause,))
    return contract


def put_in_force(world, account, contract):
    owes, contract = account.owes, contracts.without_contradictions(contract, account.owes)
    file = ContractFile(**contracts.contract_keys(contract, owes), **account.opening_keys)
    world.say(f"contract of {account.name}: {file.model_dump_json(exclude_defaults=True)}")
    due, made = recurring_grants(world.model, owes, world.now), _granted(world, account)
    if not world.insist(apply_contract, file, _CONSENT):
        return False
    account.contract, owes.phases, owes.pauses = (
        contract,
        contract.phases(owes.zone),
        contract.pauses,
    )
    # A grant stays as it is. One made beside the amendment has either's terms.
    amended = recurring_grants(world.model, owes, world.now)
    for start in _granted(world, account) - account.granted_before.keys():
        account.granted_before[start] = [due.get(start), start not in made and amended.get(start)]
    world.did(f"contract on {owes.stretch_at(world.now).rater}")
    return True


def _granted(world, account):
    query = "SELECT starts_at FROM prepaid_grants WHERE subscription = %s"
    return {start for (start,) in world.books.sql(query, [account.name])}
