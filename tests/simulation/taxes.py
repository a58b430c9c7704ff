"""Changes of tax, and the check that each of our lines carries the rate that the model gives it."""

from collections import Counter, defaultdict
from datetime import timedelta
from fractions import Fraction

from onerater.subscriptions.customers import update_customer
from tests.simulation.accounts import apply_plans
from tests.simulation.billed import POOL, billed_lines, is_for_seats, stripe_usage_keys
from tests.simulation.catalogs import cents_of
from tests.simulation.model.arithmetic import SELLER_ZONE, day_of, nearest


def change_sellers_rate(world, account):
    """Announced ahead, as a change in the law is."""
    day = day_of(world.now, SELLER_ZONE) + timedelta(days=world.random.randint(2, 20))
    world.model.tax_rates[day] = world.random.choice([16, 21, 23])
    apply_plans(world, world.model.catalogs[-1][1])
    world.did("seller's tax rate changed", f"{world.model.tax_rates[day]}% from {day}")


def change_customers_rate(world, account):
    changes = world.model.own_tax_rates[account.customer]
    [(latest,)] = world.books.sql(
        "SELECT max(issued_at) FROM invoices WHERE customer = %s AND issuer = 'onerater'",
        [account.customer],
    )
    # Replacing a rate at which nothing was invoiced mends it, which the model does not follow.
    if latest is None or (changes and latest < changes[-1][0]):
        return
    present = changes[-1][1] if changes else None
    rate = world.random.choice([rate for rate in (None, 7, 10, 25) if rate != present])
    with world.alone():
        assert world.insist(update_customer, account.customer, {"tax_percent": rate})
        changes.append((world.now, rate))
    world.did("customer's tax rate changed", f"{account.customer}: {rate}")


def wrong_taxes(world):
    lines = [line for line in billed_lines(world) if line.issuer == "us"]
    yield from _wrong_rates(world, lines)
    yield from _wrong_sums(world, lines)
    yield from _untaxed_in_stripe(world)


def _wrong_rates(world, lines):
    by_rate, reissued_at = defaultdict(Counter), {}
    nets = Counter()
    for line in lines:
        nets[line.invoice, _taxed_together(world, line.key)] += line.cents
    for line in lines:
        by_rate[_taxed_together(world, line.key)][line.row.tax_percent] += line.cents
        if line.row.type == "reissued" and line.key.end:
            reissued_at[_period_of(line.key)] = line.row.tax_percent
        # What gives back on balance takes the tax of what it corrects.
        net = nets[line.invoice, _taxed_together(world, line.key)]
        gives_back = net <= 0 and _has_pools(world, line.key)
        if line.cents > 0 and not gives_back and line.row.type not in ("credit", "reissued"):
            owes = world.model.subscriptions[line.key.subscription]
            rate = world.model.tax_rate(owes, line.row.period_end, line.row.issued_at)
            # A reissue has settled the tax of its period's usage.
            if line.row.tax_percent != (rate := reissued_at.get(_period_of(line.key), rate)):
                yield f"tax: {line.invoice} has {line.row.tax_percent}% on {line.key}, not {rate}%"
    billed_by_stripe = {
        _taxed_together(world, line.key) for line in billed_lines(world) if line.issuer == "stripe"
    }
    for key, left in by_rate.items():
        if min(left.values()) < 0 and key not in billed_by_stripe:
            yield f"tax: more of {key} was given back at a rate than was billed at it: {left}"


def _period_of(key):
    return key.subscription, key.start, key.end


def _has_pools(world, key):
    """Even without contracts, a move from Stripe brings its coupon."""
    return world.has_terms or (not key.end and world.model.subscriptions[key.subscription].kept)


def _taxed_together(world, key):
    """A discount or a draw comes off the lines beside it."""
    if key.start and _has_pools(world, key):
        return key._replace(item=POOL if key.end else "fees")
    return key


def _wrong_sums(world, lines):
    documents = defaultdict(list)
    for line in lines:
        documents[line.invoice].append(line)
    for number, own in documents.items():
        nets, row = Counter(), own[0].row
        for line in own:
            nets[line.row.tax_percent] += line.cents
        world.record.features["invoice with several tax rates"] += len(nets) > 1
        tax = sum(nearest(net * Fraction(rate) / 100) for rate, net in nets.items())
        # What goes back is rounded so that the parts add up to the tax that was charged.
        slack = sum(line.cents < 0 or line.row.type == "reissued" for line in own)
        if abs(cents_of(row.tax, row.currency) - tax) > slack:
            yield f"tax: {number} has {row.tax} on {dict(nets)}"


def _untaxed_in_stripe(world):
    """Usage is net and takes no coupon, so the seats' rate goes on top of all of it."""
    keys, is_taxed = stripe_usage_keys(world), {}
    for invoice in world.stripe_invoices():
        for line in invoice["lines"]["data"]:
            if is_for_seats(line) and line["amount"] > 0:
                is_taxed[invoice["customer"]] = bool(line["taxes"])
        for line in invoice["lines"]["data"]:
            if line["id"] not in keys or invoice["status"] == "void":
                continue
            if any(discount["amount"] for discount in line["discount_amounts"]):
                yield f"discount: {invoice['id']} has one on {keys[line['id']]}"
            behaviours = {tax["tax_behavior"] for tax in line["taxes"]}
            expected = {"exclusive"} if is_taxed.get(invoice["customer"], behaviours) else set()
            if line["amount"] and behaviours != expected:
                yield f"tax: {invoice['id']} has {behaviours or 'none'} on {keys[line['id']]}"
