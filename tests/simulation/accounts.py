"""Setting the company up, signing customers, and following what Stripe does of its own accord."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

from onerater.catalog.reader import read_catalog
from onerater.changes.creation import NewSubscription, create_subscription
from onerater.repricing.catalog.versions import apply_catalog
from onerater.sandbox.simulator import Quirks
from tests.books import SELLER
from tests.simulation import catalogs, contract_steps, contracts
from tests.simulation.model.arithmetic import cycle_around
from tests.simulation.model.contract import Contract
from tests.simulation.model.fee_prices import keep_stripes_prices
from tests.simulation.model.subscription import Discount, Stretch, Subscription, Term
from tests.simulation.world import BrokenPromiseError

_SECOND, _HOUR = timedelta(seconds=1), timedelta(hours=1)
# An unpaid upgrade is to at least this many seats, so that it always costs something.
UPGRADE_SEATS_MIN = 500
# What a subscription in Stripe may have besides its plan. The last two go with monthly plans.
EXTRAS = ("Stripe Tax", "tax rate", "coupon", "second product", "add-on")


@dataclass
class Account:
    """What the people in a history know of a customer, beyond what the model needs."""

    owes: Subscription
    stripe_customer: str | None = None
    stripe_id: str | None = None
    earlier_stripe_ids: list = field(default_factory=list)
    # "awaiting card", "to stripe" or "from stripe".
    move: str | None = None
    moves_begun: int = 0
    move_asked_at: datetime | None = None
    is_declining: bool = False
    is_paused: bool = False
    pays_by_debit: bool = False
    # Terms that will begin if an upgrade is paid, or when a schedule gets to them.
    awaited: Term | None = None
    # The invoices of those that have not taken effect, by when each was asked for.
    resumptions: dict = field(default_factory=dict)
    # An open one's id, and whether its invoice has usage.
    dispute: tuple | None = None
    # Usage periods with a credit note, whose envelopes are then left alone.
    credited: list = field(default_factory=list)
    # By the product's id for each.
    agreements: dict = field(default_factory=dict)
    is_invoiced_early: bool = False
    # Somebody has asked for an invoice at once.
    was_hurried: bool = False
    contract: Contract | None = None
    # By a period's start: the credit that may have been granted for it before an amendment.
    granted_before: dict = field(default_factory=dict)
    # How its contract began it, which each amendment must repeat.
    opening_keys: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.owes.name

    @property
    def customer(self):
        return self.owes.customer

    def money(self, cents):
        return catalogs.money(cents, self.owes.currency)

    def is_billed_by(self, rater, now):
        """Running, with no move under way."""
        stretches = {self.owes.stretch_at(now).rater, self.owes.stretches[-1].rater}
        return stretches == {rater} and now < self.owes.ends_at and not self.move


def from_seconds(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def apply_plans(world, plans, *, keep_prices=False):
    def apply_file(engine):
        meters = catalogs.meters_toml(names_metered_price=world.names_metered_price)
        (_, tax), *dated = world.model.tax_rates.items()
        seller = "".join(f'tax_percent_from.{day} = "{rate}"\n' for day, rate in dated)
        seller += world.controls.seller_toml(world.currencies)
        sold = "".join(catalogs.plans_toml(plans, world.first_currency))
        text = SELLER.format(tax=tax) + seller + meters + sold
        apply_catalog(engine, read_catalog(text.encode()), keep_prices=keep_prices)

    assert world.insist(apply_file)


def set_up(world):
    plans = world.model.catalogs[0][1]
    apply_plans(world, plans)
    for name, plan in plans.items():
        _create_price(
            world, f"price_{name}", plan.seat_price, plan.currency, interval_count=plan.months
        )
    _create_price(world, catalogs.METERED_PRICE, 7, world.currencies[0], metered=True)
    _create_price(world, catalogs.ADD_ON_PRICE, 900, world.currencies[0])
    world.work("upkeep")


def _create_price(world, id, cents, currency, **more):
    if world.first_currency:
        more["currency_options"] = {currency.lower(): {"unit_amount": cents}}
        cents, currency = 7700, world.first_currency
    world.sim.create_price(cents, currency.lower(), id=id, **more)


def sign_up(
    world,
    name,
    rater,
    plan="team",
    *,
    customer=None,
    zone="UTC",
    trial_days=0,
    is_metered=False,
    extras=(),
    has_terms=False,
):
    seats, customer = world.random.randint(1, 9), customer or name
    world.books.customer(customer, name=customer, timezone=zone)
    currency = world.model.plan(plan, world.now).currency
    account = Account(Subscription(name, customer, currency, zone, [], []))
    world.record.features[f"subscription in {currency}"] += 1
    detail = f"{name}: {seats} on {plan}, {zone}, {trial_days} days free"
    world.did(f"subscription billed by {rater}", detail)
    if rater == "stripe":
        account.stripe_customer = world.sim.create_customer(address={"country": "DE"})
        subscribe_in_stripe(world, account, plan, seats, trial_days, is_metered, extras)
    else:
        _begin(world, account, Stretch(world.now, rater, world.now, zone), plan, seats, trial_days)
        account.opening_keys = {"trial_days": trial_days}
        if has_terms:
            _choose_terms(world, account)
        if has_terms and world.random.random() < 0.75:
            contract_steps.sign_first_contract(world, account)
        else:
            request = NewSubscription(
                id=name,
                customer=customer,
                currency=currency,
                plan=plan,
                seats=seats,
                addons=dict(account.owes.terms[0].addons or ()),
                **account.opening_keys,
            )
            account.opening_keys = {}
            assert world.insist(create_subscription, request, logged_as="subscription created")
    world.accounts[name], world.model.subscriptions[name] = account, account.owes
    return account


def _choose_terms(world, account):
    random, owes = world.random, account.owes
    owes.terms[0] = owes.terms[0]._replace(
        addons=contracts.random_addons(random, owes.terms[0].plan)
    )
    if random.random() < 0.2:
        owes.fees_in_arrears = account.opening_keys["fees_in_arrears"] = True
        world.did("fees in arrears")
    if random.random() < 0.25:
        account.opening_keys["bill_on_first_of_month"] = True
        local = owes.stretches[-1].start.astimezone(ZoneInfo(owes.zone))
        first = local.replace(day=1, hour=0, minute=0, second=0).astimezone(UTC)
        owes.begin(owes.stretches[-1]._replace(anchor=first))
        world.did("billed on the first of the month")


def subscribe_in_stripe(world, account, plan, seats, trial_days=0, is_metered=False, extras=()):
    """`extras` are among `EXTRAS`."""
    items, second_plan = [{"price": f"price_{plan}", "quantity": seats}], None
    if "second product" in extras:
        second_plan = catalogs.SECOND_PLAN
        items.append({"price": f"price_{second_plan}"})
    if "add-on" in extras:
        items.append({"price": catalogs.ADD_ON_PRICE})
    addons = ()
    if (
        world.has_terms
        and plan in ("team", "plus")
        and not second_plan
        and world.random.random() < 0.4
    ):
        addons = contracts.random_addons(world.random, plan)
        items += [{"price": f"price_{name}", "quantity": count} for name, count in addons]
        world.did("the catalog's add-ons in Stripe", str(addons))
    if is_metered:
        items.append({"price": catalogs.METERED_PRICE})
        world.did("metered price in Stripe")
    account.stripe_id = world.sim.request(
        "POST",
        "/v1/subscriptions",
        customer=account.stripe_customer,
        currency=account.owes.currency.lower(),
        items=items,
        **_billing_settings(world, extras),
        metadata={"onerater_subscription": account.name, "onerater_customer": account.name},
        **({"trial_period_days": trial_days} if trial_days else {}),
    )["id"]
    account.earlier_stripe_ids.append(account.stripe_id)
    stretch = Stretch(world.now, "stripe", world.now, "UTC", False, "calls" if is_metered else None)
    _begin(world, account, stretch._replace(second_plan=second_plan), plan, seats, trial_days)
    account.owes.terms[-1] = account.owes.terms[-1]._replace(addons=addons)


def _billing_settings(world, extras):
    settings = {}
    for extra in extras:
        world.did(f"{extra} in Stripe")
    if "Stripe Tax" in extras:
        settings["automatic_tax"] = {"enabled": True}
    elif "tax rate" in extras:
        rate = {"display_name": "VAT", "percentage": 21, "inclusive": False}
        settings["default_tax_rates"] = [world.sim.request("POST", "/v1/tax_rates", **rate)["id"]]
    if "coupon" in extras:
        coupon = world.sim.request("POST", "/v1/coupons", percent_off=25, duration="forever")
        settings["discounts"] = [{"coupon": coupon["id"]}]
    return settings


def _begin(world, account, stretch, plan, seats, trial_days):
    account.owes.terms.append(Term(stretch.start, plan, seats))
    if plan == "annual":
        world.did(f"yearly fee with monthly usage on {stretch.rater}")
    if trial_days:
        world.did(f"trial on {stretch.rater}")
        account.owes.begin(stretch._replace(is_free=True))
        local_end = stretch.start.astimezone(ZoneInfo(stretch.zone)) + timedelta(days=trial_days)
        stretch = stretch._replace(start=local_end.astimezone(UTC))
    account.owes.begin(stretch._replace(anchor=stretch.start))


def observe(world):
    """Tells the model of what happens in the background, at times that nobody chose."""
    listed = world.sim.request("GET", "/v1/subscriptions", status="all", limit=100)["data"]
    for account in world.accounts.values():
        if account.move == "awaiting card":
            note_move_begun(world, account)
        if account.move in ("to stripe", "from stripe"):
            _note_move_given_up(world, account)
        for remote in listed:
            is_theirs = remote["metadata"]["onerater_subscription"] == account.name
            if not is_theirs or remote["id"] in world.abandoned:
                continue
            if remote["id"] not in account.earlier_stripe_ids:
                _note_created(account, remote)
            if remote["id"] == account.stripe_id:
                _note_awaited_terms(world, account, remote)
                _note_resumed(world, account, remote)
                if remote["status"] in ("past_due", "unpaid"):
                    world.record.features[f"subscription {remote['status']}"] += 1
                if remote["ended_at"]:
                    _note_ended(world, account, remote)


def note_move_begun(world, account):
    """The product says only when it began. The model says from when Stripe must charge."""
    moves = world.books.sql(
        "SELECT at FROM activity WHERE action = 'moving to Stripe' AND subject = %s ORDER BY id",
        [f"subscription:{account.name}"],
    )
    if len(moves) > account.moves_begun:
        running = world.model.period_at(account.owes, moves[-1].at, of_usage=False)
        if account.owes.fees_in_arrears and not running.stretch.is_free:
            # Nothing of the running period is billed yet.
            end = running.start
            account.owes.stretches.append(Stretch(end, "stripe", end, "UTC"))
        else:
            end = running.end
            account.owes.begin(Stretch(end, "stripe", end, "UTC"))
        account.move, account.moves_begun = "to stripe", account.moves_begun + 1
        world.did("move to Stripe", f"{account.name}, from {end}")


def _note_move_given_up(world, account):
    [(state,)] = world.books.sql(
        "SELECT state FROM rater_moves WHERE subscription = %s ORDER BY created_at DESC,"
        " state = 'abandoned' LIMIT 1",
        [account.name],
    )
    if state != "abandoned":
        return
    if account.move == "to stripe":
        start = account.owes.stretches.pop().start
        if (last := account.owes.stretches[-1]).is_free:
            # The move had taken the place of what follows the trial.
            account.owes.begin(last._replace(start=start, anchor=start, is_free=False))
    world.did(f"move {account.move} called off", account.name)
    account.move = None


def _note_awaited_terms(world, account, remote):
    """Stripe's own events say when they took effect."""
    if not (term := account.awaited) or remote["items"]["data"][0]["quantity"] != term.seats:
        return
    start = next(
        from_seconds(event["created"])
        for event in world.sim.events("customer.subscription.updated")
        if event["data"]["object"]["id"] == remote["id"]
        and event["data"]["object"]["items"]["data"][0]["quantity"] == term.seats
    )
    # A renewal's event comes a little after its boundary.
    boundary = world.model.period_at(account.owes, start, of_usage=False).start
    start = boundary if term.seats < UPGRADE_SEATS_MIN else start
    account.owes.terms.append(term._replace(start=start))
    account.awaited = None
    world.unreconciled_changes.append(start)
    world.did("awaited terms begun in Stripe", f"{account.name}, from {start}")


def _note_resumed(world, account, remote):
    """It resumes whenever its invoice is paid, and Stripe's period is then that invoice's."""
    owes, start = account.owes, from_seconds(remote["billing_cycle_anchor"])
    if account.resumptions.pop(start, None):
        owes.times_without_seats[-1] = (owes.times_without_seats[-1][0], start)
        # The model says where the paused period ends; the product, only whether it got there first.
        end = world.model.period_at(owes, start, of_usage=True).end
        closed = "SELECT 1 FROM usage_periods WHERE subscription = %s AND period_end = %s"
        usage_start = end if world.books.sql(closed, [account.name, end]) else None
        owes.begin(owes.stretches[-1]._replace(start=start, anchor=start, usage_start=usage_start))
        world.did("resumed in Stripe", f"{account.name}, from {start}")


def _note_created(account, remote):
    if account.move != "to stripe":
        raise BrokenPromiseError(f"Stripe has a subscription too many for {account.name}")
    account.stripe_customer, account.stripe_id = remote["customer"], remote["id"]
    account.earlier_stripe_ids.append(remote["id"])
    account.move, anchor = None, from_seconds(remote["billing_cycle_anchor"])
    account.owes.stretches[-1] = account.owes.stretches[-1]._replace(anchor=anchor)


def _anchor_taken_over(account, stripes_anchor, months, start):
    """The latest that renews at `start` and on Stripe's days, give or take summer time."""

    def renewals(anchor, zone):
        dates = [start]
        for _ in range(48 // months + 1):
            dates.append(cycle_around(anchor, months, zone, dates[-1] + _HOUR)[1])
        return dates

    zone, stripes = account.owes.zone, renewals(stripes_anchor, "UTC")
    earlier = [start]
    for _ in range(48 // months):
        earlier.append(cycle_around(stripes_anchor, months, "UTC", earlier[-1] - _SECOND)[0])
    fitting = [
        anchor
        for anchor in (min(stripes_anchor, start), *earlier)
        if cycle_around(anchor, months, zone, start)[0] == start
    ]
    for anchor in fitting:
        if all(abs(a - b) <= _HOUR for a, b in zip(renewals(anchor, zone), stripes, strict=True)):
            return anchor
    return fitting[0]


def _included_tax_percent(world, remote):
    """Stripe Tax takes prices to include it, unless they are in dollars."""
    is_included = remote["automatic_tax"]["enabled"] and remote["currency"] != "usd"
    return Quirks().automatic_tax_percent if is_included else 0


def _coupons_of(world, remote):
    path = f"/v1/subscriptions/{remote['id']}"
    expanded = world.sim.request("GET", path, expand=["discounts.source.coupon"])["discounts"]
    return tuple(
        Discount("fees", Fraction(str(coupon["percent_off"] or 0)), coupon["amount_off"] or 0)
        for coupon in (discount["source"]["coupon"] for discount in expanded)
    )


def _note_ended(world, account, remote):
    owes, end = account.owes, from_seconds(remote["ended_at"])
    # Whoever is cancelled before the move's date has left.
    if account.move == "from stripe" and remote["ended_at"] == remote["cancel_at"]:
        anchor, months = (
            owes.stretches[-1].anchor,
            world.model.plan(owes.terms[-1].plan, end).months,
        )
        carried = _coupons_of(world, remote), _included_tax_percent(world, remote)
        has_others = any(
            item["price"]["id"] in catalogs.OTHER_PRICES for item in remote["items"]["data"]
        )
        keep_stripes_prices(world.model, owes, account.move_asked_at, end, *carried, has_others)
        owes.begin(Stretch(end, "us", _anchor_taken_over(account, anchor, months, end), owes.zone))
        world.did("move from Stripe", f"{account.name}, from {end}")
    else:
        owes.ends_at = end
    account.stripe_id, account.move, account.is_paused = None, None, False
    account.awaited = None
    # A pause ends with its subscription.
    owes.times_without_seats = [
        (since, min(until, end)) for since, until in owes.times_without_seats
    ]
