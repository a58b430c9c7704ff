"""Setting the company up, signing customers, and following what Stripe does of its own accord."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from onerater.subscriptions.creation import NewSubscription, create_subscription
from tests.books import Books
from tests.simulation import catalogs
from tests.simulation.model import Stretch, Subscription, Term, cycle_around
from tests.simulation.world import BrokenPromiseError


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
    is_declining: bool = False
    is_paused: bool = False
    # Usage periods with a credit note, whose envelopes are then left alone.
    credited: list = field(default_factory=list)
    # By the product's id for each.
    agreements: dict = field(default_factory=dict)

    @property
    def name(self):
        return self.owes.name

    @property
    def customer(self):
        return self.owes.customer

    def money(self, cents):
        return catalogs.money(cents, self.owes.currency)

    def is_held_by(self, rater, now):
        """Running, with no move under way."""
        stretches = {self.owes.stretch_at(now).rater, self.owes.stretches[-1].rater}
        return stretches == {rater} and now < self.owes.ends_at and not self.move


def from_seconds(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def apply_plans(world, plans):
    def apply_catalog(engine):
        meters = catalogs.meters_toml(names_metered_price=world.names_metered_price)
        (_, tax), *dated = world.model.tax_rates.items()
        seller = "".join(f'tax_percent_from.{day} = "{rate}"\n' for day, rate in dated)
        Books(engine).catalog(*catalogs.plans_toml(plans), tax=tax, meters=meters, seller=seller)

    assert world.insist(apply_catalog)


def set_up(world):
    plans = world.model.catalogs[0][1]
    apply_plans(world, plans)
    for name, plan in plans.items():
        world.sim.create_price(
            plan.seat_price, plan.currency.lower(), interval_count=plan.months, id=f"price_{name}"
        )
    world.sim.create_price(7, world.currencies[0].lower(), metered=True, id=catalogs.METERED_PRICE)
    world.work("upkeep")


def sign_up(
    world, name, rater, plan="team", *, customer=None, zone="UTC", trial_days=0, is_metered=False
):
    seats, customer = world.random.randint(1, 9), customer or name
    world.books.customer(customer, name=customer, timezone=zone)
    currency = world.model.plan(plan, world.now).currency
    account = Account(Subscription(name, customer, currency, zone, [], []))
    world.record.features[f"subscription in {currency}"] += 1
    detail = f"{name}: {seats} on {plan}, {zone}, {trial_days} days free"
    world.did(f"subscription held by {rater}", detail)
    if rater == "stripe":
        account.stripe_customer = world.sim.create_customer()
        subscribe_in_stripe(world, account, plan, seats, trial_days, is_metered)
    else:
        request = NewSubscription(
            id=name, customer=customer, plan=plan, seats=seats, trial_days=trial_days
        )
        assert world.insist(create_subscription, request, logged_as="subscription created")
        _begin(world, account, Stretch(world.now, rater, world.now, zone), plan, seats, trial_days)
    world.accounts[name], world.model.subscriptions[name] = account, account.owes
    return account


def subscribe_in_stripe(world, account, plan, seats, trial_days=0, is_metered=False):
    items = [{"price": f"price_{plan}", "quantity": seats}]
    if is_metered:
        items.append({"price": catalogs.METERED_PRICE})
        world.did("metered price in Stripe")
    account.stripe_id = world.sim.request(
        "POST",
        "/v1/subscriptions",
        customer=account.stripe_customer,
        items=items,
        metadata={"onerater_subscription": account.name, "onerater_customer": account.name},
        **({"trial_period_days": trial_days} if trial_days else {}),
    )["id"]
    account.earlier_stripe_ids.append(account.stripe_id)
    stretch = Stretch(world.now, "stripe", world.now, "UTC", False, "calls" if is_metered else None)
    _begin(world, account, stretch, plan, seats, trial_days)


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
        for remote in listed:
            if remote["metadata"]["onerater_subscription"] != account.name:
                continue
            if remote["id"] not in account.earlier_stripe_ids:
                _note_created(account, remote)
            if remote["id"] == account.stripe_id:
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
        end = world.model.period_at(account.owes, moves[-1].at, of_usage=False).end
        account.owes.begin(Stretch(end, "stripe", end, "UTC"))
        account.move, account.moves_begun = "to stripe", account.moves_begun + 1
        world.did("move to Stripe", f"{account.name}, from {end}")


def _note_created(account, remote):
    if account.move != "to stripe":
        raise BrokenPromiseError(f"Stripe has a subscription too many for {account.name}")
    account.stripe_customer, account.stripe_id = remote["customer"], remote["id"]
    account.earlier_stripe_ids.append(remote["id"])
    account.move, anchor = None, from_seconds(remote["billing_cycle_anchor"])
    account.owes.begin(account.owes.stretches[-1]._replace(anchor=anchor))


def _note_ended(world, account, remote):
    owes, end = account.owes, from_seconds(remote["ended_at"])
    if account.move == "from stripe":
        anchor, months = (
            owes.stretches[-1].anchor,
            world.model.plan(owes.terms[-1].plan, end).months,
        )
        keeps_anchor = cycle_around(anchor, months, owes.zone, end)[0] == end
        owes.begin(Stretch(end, "us", anchor if keeps_anchor else end, owes.zone))
        world.did("move from Stripe", f"{account.name}, from {end}")
    else:
        owes.ends_at = end
    account.stripe_id, account.move, account.is_paused = None, None, False
