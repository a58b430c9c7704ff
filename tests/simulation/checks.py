"""Once faults stop: let everything settle, and check the books against the model."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from onerater.audit.run import audit
from onerater.receivables.views import customer_balances
from onerater.sandbox.simulator import Refusal
from tests.simulation import currency_steps, money_steps, stripe_states, stripe_steps, usage_steps
from tests.simulation.accounts import observe
from tests.simulation.billed import (
    PURCHASES,
    as_billed,
    billed_lines,
    listed,
    purchase_of,
    stripe_usage_keys,
    stripes_fees,
    to_periods_end,
    totals_of,
)
from tests.simulation.catalogs import cents_of
from tests.simulation.controls import approve, broken_controls, is_in_grace
from tests.simulation.coverage import count_terms
from tests.simulation.faults import Calm
from tests.simulation.journal_checks import wrong_journal
from tests.simulation.model.catalog import AGGREGATIONS
from tests.simulation.model.subscription import Key
from tests.simulation.overlaps import OVERLAP, real_overlaps
from tests.simulation.remedies import attend_to_findings, open_findings
from tests.simulation.taxes import wrong_taxes
from tests.simulation.term_checks import (
    has_left_a_commitment,
    took_a_contract_to_stripe,
    voided_purchases,
    waiting_shortfalls,
    wrong_terms,
)
from tests.simulation.world import BrokenPromiseError

_HOUR = timedelta(hours=1)
_STRIPES_TAX_PERCENT_MAX = 21
# Usage from after a subscription's end stays parked, as it should.
# Nothing is mailed. The others wait to be dismissed, or for a later payout or statement.
_HARMLESS_FINDINGS = (
    "parked_usage",
    "mail_withheld",
    "stripe_payment_lost",
    "stripe_move_failed",
    "notice_due",
    "stripe_payout_failed",
    "stripe_payout_missing",
)


def settle(world):
    """A fault may make usage an invoice late, so every subscription gets one more boundary."""
    world.weather, world.background = Calm(), lambda: None
    world.say("faults stop")
    usage_steps.start_senders(world)
    world.run()
    for account in world.accounts.values():
        if account.is_declining:
            stripe_steps.change_card(world, account)
        if account.dispute:
            stripe_states.dispute_or_decide(world, account)
        if account.pays_by_debit:
            world.sim.set_card(account.stripe_customer, "good")
        observe(world)
        if account.is_paused:
            # It may have reached its end in the last moments, unobserved.
            with suppress(Refusal):
                stripe_steps.pause_or_resume_collection(world, account)
    _work(world, 0 * _HOUR, "reconcile", "cards", "sweep", "thresholds", "findings")
    # Stripe leaves a draft for three days if its webhook was never answered.
    for hours in (2, 74, 26, 26, 26, 26):
        is_busy = attend_to_findings(world)
        waiting = [*world.stripe_invoices(status="draft"), *world.stripe_invoices(status="open")]
        if is_busy or waiting or _is_moving(world):
            _work(world, hours * _HOUR, "upkeep", "cards")
    money_steps.match_by_hand(world)
    for _ in range(3):
        # Usage from before a move to Stripe waits for Stripe's first invoice.
        moves = [account.owes.stretches[-1].start for account in world.accounts.values()]
        last = max(world.now, *moves, *world.model.next_boundaries(world.now))
        _work(world, last + _HOUR - world.now, "upkeep", "sweep", "findings")
        _work(world, 2 * _HOUR, "upkeep")
        if not attend_to_findings(world):
            break
    # The books are read at a quiet time, with no invoice on its way.
    while wait := _time_until_quiet(world):
        _work(world, wait, "upkeep", "sweep")
    _work(world, 0 * _HOUR, "sweep")
    if world.has_terms:
        _work(world, 0 * _HOUR, "findings")
    if real_overlaps(world):
        # One that the sweep has made is found by the next reconciliation.
        _work(world, 0 * _HOUR, "reconcile")


def _time_until_quiet(world):
    """Within a day of Stripe's renewal, usage from earlier in a long period waits for it."""
    now, model = world.now, world.model
    if any(boundary <= now for boundary in model.next_boundaries(now - 3 * _HOUR)):
        return _HOUR
    for owes in model.subscriptions.values():
        if is_in_grace(world, owes):
            return world.controls.grace
        period = model.period_at(owes, now, of_usage=False)
        if period.stretch.rater == "stripe" and now < period.end <= now + 24 * _HOUR:
            return period.end + _HOUR - now
    return None


def _is_moving(world):
    return any(
        account.move in ("awaiting card", "to stripe") for account in world.accounts.values()
    )


def _work(world, wait, *jobs):
    world.pass_time(world.now + wait)
    stripe_steps.pay_what_stripe_has_given_up_on(world)
    world.work(*jobs)
    for account in world.accounts.values() if "sweep" in jobs else ():
        approve(world, account)
    world.pass_time(world.now)
    observe(world)


def check(world):
    currency_steps.supply_missing_rates(world)
    report = audit(world.engine)
    faults = [*differences(world), *_uncollected(world), *_receivables(world), *_moves(world)]
    faults += wrong_taxes(world)
    if world.has_terms:
        faults += wrong_terms(world, _owed(world))
        faults += broken_controls(world)
    faults += _journal(world)
    faults += currency_steps.wrong_values(world)
    # Overlaps are open findings too, and are checked against the model with those.
    faults += [f"audit: {v.kind}: {v.cause}" for v in report.violations if v.kind != OVERLAP]
    if not report.compared_with_stripe:
        faults.append(f"audit: Stripe was not compared: {report.stripe_error}")
    faults += _findings(world)
    if faults:
        raise BrokenPromiseError("\n".join(faults))
    _count_what_came_about(world)
    count_terms(world)


def _findings(world):
    overlaps = real_overlaps(world)
    given_up = {invoice["number"] for invoice in world.stripe_invoices(status="uncollectible")}
    waiting = Counter()
    too_large = _too_large_to_credit(world, _owed_as_billed(world), billed_lines(world))
    for key, cents in too_large.items():
        waiting[key.subscription] -= cents
    for finding in open_findings(world):
        cents = finding.amount and cents_of(finding.amount, finding.currency)
        if finding.kind == OVERLAP and overlaps.get(finding.subject) == cents:
            del overlaps[finding.subject]
            world.record.features["seats paid twice, and reported"] += 1
        elif finding.kind == "stripe_correction_waiting" and waiting[finding.subject] == cents:
            del waiting[finding.subject]
            world.record.features["correction too large for its invoice, and reported"] += 1
        elif finding.kind == "stripe_usage_uncollected" and finding.subject in given_up:
            world.record.features["usage written off in Stripe, and reported"] += 1
        elif finding.kind == "both_raters" and f"{finding.customer}-2" in world.accounts:
            world.record.features["customer on both raters"] += 1
        elif finding.kind in (
            "prepaid_unpaid",
            "prepaid_not_invoiced",
        ) and finding.subject in voided_purchases(world):
            world.record.features["credit never paid for, and reported"] += 1
        elif finding.kind == "ended_inside_term" and has_left_a_commitment(
            world, finding.subscription
        ):
            world.record.features["cancelled in Stripe inside the term, and reported"] += 1
        elif finding.kind == "fee_change_due" and took_a_contract_to_stripe(
            world, finding.subscription
        ):
            world.record.features["contract changes Stripe's fees, and reported"] += 1
        elif finding.kind == "spend_threshold" and world.controls.approval_above:
            world.record.features["early invoice held for approval, and reported"] += 1
        elif finding.kind not in _HARMLESS_FINDINGS and not finding.kind.startswith("audit"):
            yield f"finding left open: {finding.kind}: {finding.cause}"
    for invoices, cents in overlaps.items():
        yield f"not reported: {cents} cents of seats are on both of {invoices}"
    for subscription, cents in waiting.items():
        yield f"not reported: a correction of {cents} cents has not reached {subscription}"


def _owed(world):
    for account in world.accounts.values():
        account.owes.stripes_fees = stripes_fees(world, account)
    owed, voided = world.model.owed(world.now), voided_purchases(world)
    for key in waiting_shortfalls(world):
        del owed[key]
    for (period, _), cents in world.draws.ledger.drawn.items():
        owed[to_periods_end(world, period)] -= cents
    for id, grant in world.model.grants.items():
        customer, currency = grant.purse
        price = 0 if id in voided else world.model.grant_prices[id]
        owed[Key(customer, f"{PURCHASES} in {currency}")] += price
    return owed


def _owed_as_billed(world):
    owed = Counter()
    for key, cents in _owed(world).items():
        owed[as_billed(world, key)] += cents
    return owed


def differences(world):
    owed, lines = _owed_as_billed(world), billed_lines(world)
    billed = totals_of(lines)
    for key, cents in _too_large_to_credit(world, owed, lines).items():
        billed[key] -= cents
    for key in sorted(owed.keys() | billed.keys(), key=str):
        # A credit note counts towards the corrections that follow it, if any do.
        if not 0 <= owed[key] - billed[key] <= world.credited_pools[key]:
            word = "overbilled" if billed[key] > owed[key] else "underbilled"
            parts = [(line.invoice, line.cents) for line in lines if line.key == key]
            yield f"{word}: {key}: owed {owed[key]}, billed {billed[key]} {parts}"
        elif owed[key]:
            world.record.features["amounts compared"] += 1
            if key.item.endswith(" by us"):
                world.record.features[f"billed {key.item.split()[0]}"] += 1
            if key.item in AGGREGATIONS:
                plan = world.model.subscriptions[key.subscription].term_at(key.start).plan
                price = world.model.plan(plan, key.start).usage.get(key.item)
                world.record.features[f"billed by {AGGREGATIONS[key.item]}"] += 1
                world.record.features[f"billed at a {price.model if price else 'later'} price"] += 1


def _too_large_to_credit(world, owed, lines):
    """Corrections that exceed what is left of Stripe's invoices, so only a person can give them."""
    left = {
        each["id"]: each["total"]
        - each["pre_payment_credit_notes_amount"]
        - each["post_payment_credit_notes_amount"]
        for each in world.stripe_invoices()
        if any(line["amount"] < 0 for line in each["lines"]["data"])
    }
    excess = totals_of(lines) - owed
    return {
        line.key: excess[line.key]
        for line in lines
        if line.invoice in left and max(left[line.invoice], 0) < _with_tax(excess[line.key])
    }


def _with_tax(cents):
    return cents * (100 + _STRIPES_TAX_PERCENT_MAX) / 100


def _uncollected(world):
    """Every card works by now, so nothing may wait but what a person wrote off or voided."""
    keys = stripe_usage_keys(world)
    for invoice in world.stripe_invoices():
        has_usage = any(line["id"] in keys for line in invoice["lines"]["data"])
        # Stripe leaves an unpaid upgrade's invoice open if the subscription is cancelled.
        is_stripes_affair = invoice["billing_reason"] == "subscription_update" and not has_usage
        # A call that took effect after its retry leaves an empty, stopped draft of a purchase.
        is_empty = not (invoice["lines"]["data"] or invoice["auto_advance"])
        if is_empty and invoice["status"] == "draft" and purchase_of(world, invoice):
            world.record.features["empty draft of a purchase left in Stripe"] += 1
        elif invoice["status"] in ("draft", "open") and not is_stripes_affair:
            state = f"{invoice['status']}, for {invoice['total']}"
            yield f"uncollected: {invoice['id']} is {state} {invoice['metadata']}"
    for item in listed(world, "/v1/invoiceitems", pending=True):
        if "onerater_measurement" in item["metadata"]:
            yield f"uncollected: {item['id']} is on no invoice"


def _receivables(world):
    """What is asked for is what was billed, less what was paid and what is still forgiven."""
    excess, written_off = Counter(world.model.cash), _written_off(world)
    for row in world.books.sql("SELECT * FROM invoices WHERE issuer = 'onerater'"):
        excess[row.customer, row.currency] += cents_of(row.amount_due - row.total, row.currency)
    for customer in {account.customer for account in world.accounts.values()}:
        for balance in customer_balances(world.engine, customer):
            if balance.holder == "onerater":
                excess[customer, balance.currency] -= cents_of(balance.credit, balance.currency)
    for purse in sorted(excess):
        # Money or credit that comes later takes a write-off's place, so it can only shrink.
        if not 0 <= written_off[purse] <= world.model.forgiven[purse]:
            yield f"receivables: {purse} has {written_off[purse]} cents written off"
        if difference := excess[purse] + written_off[purse]:
            yield f"receivables: {purse} is asked for {difference} cents more than is unpaid"


def _written_off(world):
    rows = world.books.sql(
        "SELECT customer, currency, -sum(amount) AS amount FROM ledger_entries"
        " WHERE kind = 'write_off' AND holder = 'onerater' GROUP BY 1, 2"
    )
    return Counter({(r.customer, r.currency): cents_of(r.amount, r.currency) for r in rows})


def _journal(world):
    charged, lines = _owed_as_billed(world), billed_lines(world)
    charged.update(_too_large_to_credit(world, charged, lines))
    billed = totals_of(lines)
    # The model only bounds what is left of a credit note on a pool.
    for key, bound in world.credited_pools.items():
        charged[key] -= min(max(charged[key] - billed[key], 0), bound)
    return wrong_journal(world, charged, lines, _written_off(world))


def _moves(world):
    for account in world.accounts.values():
        is_waiting = account.move == "from stripe"
        if account.move and not (
            is_waiting and world.sim.subscription(account.stripe_id)["cancel_at"]
        ):
            yield f"move unfinished: {account.name} is {account.move}"


def _count_what_came_about(world):
    features, keys = world.record.features, stripe_usage_keys(world)
    for invoice in world.stripe_invoices(status="paid"):
        usage = [line["amount"] for line in invoice["lines"]["data"] if line["id"] in keys]
        is_usage_only = invoice["billing_reason"] == "manual"
        features["usage on a renewal"] += bool(usage) and not is_usage_only
        features["usage-only invoice collected"] += is_usage_only and invoice["amount_paid"] > 0
        features["negative line in Stripe"] += min(usage, default=0) < 0
        features["total under Stripe's minimum"] += 0 < invoice["total"] < 50
        features["invoice of over ten lines"] += len(invoice["lines"]["data"]) > 10
        features["update invoice, final at once"] += invoice["billing_reason"].endswith("update")
    for feature, query in {
        "measurement freed and sent again": "hand_over_lines WHERE outcome = 'freed'",
        "voided usage offered again": "measurements WHERE replaces IS NOT NULL",
        "credit note deducted from a correction": "measurements WHERE already_credited > 0",
        "usage parked": "events WHERE subscription IS NULL",
        "draft missed": "stripe_invoices i WHERE purpose = 'renewal' AND due_by IS NULL",
    }.items():
        features[feature] += len(world.books.sql(f"SELECT 1 FROM {query}"))
    features["waits for another's lock"] += world.scheduler.lock_waits
