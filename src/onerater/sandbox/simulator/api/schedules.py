"""Subscription schedules: terms that change, or a subscription that starts, on set dates."""

from copy import copy

from .. import discounts, phases, pricing, renewals
from ..changes import bill_change, plan_change
from ..errors import Refusal, missing_parameter
from ..records import Customer, Json, Phase, Schedule, Subscription
from ..routing import PAGING, Call, Page, page, retrievable, route, set_fields
from ..timeline import boundary
from ..world import World
from . import settings, subscriptions, terms

PATH = "/v1/subscription_schedules"
PHASE = f"""items![price! quantity tax_rates[]] default_tax_rates[] {discounts.PARAMETER}
    duration{{interval! interval_count}} end_date metadata proration_behavior"""

retrievable(PATH, Schedule.KIND)


@route(f"GET {PATH}", f"{PAGING} customer")
def list_schedules(call: Call) -> Page:
    return page(call, call.world.filed(Schedule.KIND, call.params.get("customer")), lambda _: True)


@route(
    f"POST {PATH}", f"customer end_behavior from_subscription metadata phases[{PHASE}] start_date"
)
def create_schedule(call: Call) -> Schedule:
    world, params = call.world, call.params
    if params.get("from_subscription"):
        if set(params) != {"from_subscription"}:
            raise Refusal("from_subscription cannot be combined with other parameters.")
        return _schedule_from(world, world.get(Subscription, params["from_subscription"]))
    for name in ("customer", "phases", "start_date"):
        if not params.get(name):
            raise missing_parameter(name)
    customer = world.get(Customer, params["customer"])
    start = _time(customer, params["start_date"])
    if start < customer.timeline.now:
        raise Refusal("The simulator does not back-date schedules.", param="start_date")
    schedule = _new_schedule(world, customer, _phases(world, customer, start, params["phases"]))
    schedule.end_behavior = params.get("end_behavior") or "release"
    set_fields(schedule, params, ["metadata"])
    world.emit("subscription_schedule.created", schedule)
    _set_going(world, schedule)
    return schedule


def _schedule_from(world: World, subscription: Subscription) -> Schedule:
    renewals.catch_up(world, subscription)
    if subscription.schedule or subscription.status not in renewals.RUNNING:
        raise Refusal("Only a running subscription without a schedule can be given one.")
    phase = Phase(
        subscription.period_start,
        subscription.cancel_at or subscription.period_end,
        subscription.items,
        subscription.default_tax_rates,
        subscription.discounts,
        {},
    )
    schedule, previous = _new_schedule(world, subscription.customer, (phase,)), copy(subscription)
    schedule.end_behavior = "cancel" if subscription.cancel_at else "release"
    _link(schedule, subscription)
    world.emit("subscription_schedule.created", schedule)
    world.emit("customer.subscription.updated", subscription, previous)
    _set_going(world, schedule)
    return schedule


def _new_schedule(world: World, customer: Customer, planned: tuple[Phase, ...]) -> Schedule:
    identifier, now = world.new_id("sub_sched"), customer.timeline.now
    schedule = Schedule(id=identifier, created=now, customer=customer, phases=planned)
    return world.add(schedule, customer.id)


def _link(schedule: Schedule, subscription: Subscription) -> None:
    schedule.subscription, subscription.schedule = subscription, schedule
    schedule.status, schedule.current = "active", schedule.phases[0]


def _time(customer: Customer, given: int | str) -> int:
    return given if isinstance(given, int) else customer.timeline.now


def _phases(
    world: World, customer: Customer, start: int, entries: list[Json], currency: str | None = None
) -> tuple[Phase, ...]:
    planned = []
    for entry in entries:
        items = tuple(terms.new_item(world, customer, item) for item in entry["items"])
        if not items:
            raise missing_parameter("phases[items]")
        currency = currency or items[0].price["currency"]
        for item in items:
            pricing.option_of(item.price, currency)
        duration = entry.get("duration")
        end = boundary(start, terms.interval_of(duration) if duration else items[0].interval, 1)
        end = _time(customer, entry.get("end_date") or end)
        if end <= start or _time(customer, entry.get("start_date") or start) != start:
            raise Refusal("Each phase must end after it starts, and start where the last ended.")
        rates = settings.tax_rates(world, entry.get("default_tax_rates"))
        redeemed = discounts.redeem(world, customer, currency, entry.get("discounts"))
        prorations = entry.get("proration_behavior") or "create_prorations"
        planned.append(
            Phase(start, end, items, rates, redeemed, entry.get("metadata") or {}, prorations)
        )
        start = end
    return tuple(planned)


@route(
    f"POST {PATH}/{{id}}", f"end_behavior metadata phases[{PHASE} start_date] proration_behavior"
)
def update_schedule(call: Call) -> Schedule:
    world, params = call.world, call.params
    schedule = _unfinished(call)
    previous, subscription, customer = copy(schedule), schedule.subscription, schedule.customer
    if entries := params.get("phases"):
        if not entries[0].get("start_date"):
            raise missing_parameter("phases[0][start_date]")
        start = _time(customer, entries[0]["start_date"])
        if schedule.current and start != schedule.current.start:
            raise Refusal("You can not modify the start date of the current phase.")
        currency = subscription.currency if subscription else None
        planned = _phases(world, customer, start, entries, currency)
        if planned[0].end <= customer.timeline.now:
            raise Refusal("You can not update a phase that has already ended.")
        schedule.phases = planned
    schedule.end_behavior = params.get("end_behavior") or schedule.end_behavior
    set_fields(schedule, params, ["metadata"])
    if subscription:
        phase = phases.due_phase(subscription, customer.timeline.now)
        _change_terms(world, subscription, phase, params.get("proration_behavior"))
    world.emit("subscription_schedule.updated", schedule, previous)
    _set_going(world, schedule)
    return schedule


def _set_going(world: World, schedule: Schedule) -> None:
    timeline = schedule.customer.timeline
    for time in (schedule.phases[0].start, *(phase.end for phase in schedule.phases)):
        if time > timeline.now:
            timeline.schedule(time, _follow, world, schedule)
    _follow(world, schedule)


def _follow(world: World, schedule: Schedule) -> None:
    """Do whatever the schedule has due. A phase that starts with a period is the renewal's job."""
    now = schedule.customer.timeline.now
    if schedule.status == "not_started" and schedule.phases[0].start <= now:
        _start(world, schedule)
    subscription = schedule.subscription
    if subscription is None or schedule.status != "active":
        return
    renewals.catch_up(world, subscription)
    if subscription.ended:
        return
    if phase := phases.due_phase(subscription, now):
        _change_terms(world, subscription, phase, phase.proration_behavior)
    elif now >= schedule.phases[-1].end:
        phases.release(world, schedule)


def _start(world: World, schedule: Schedule) -> None:
    first, customer = schedule.phases[0], schedule.customer
    if customer.deleted:
        schedule.status = "canceled"
        return
    subscription = subscriptions.new_subscription(
        world, customer, tuple(map(copy, first.items)), {}
    )
    _link(schedule, subscription)
    phases.enter(subscription, first)
    lines = subscriptions.first_lines(world, subscription, prorate=True)
    # Unlike that of a subscription made directly, the first invoice gets the draft hour.
    if invoice := subscriptions.store(world, subscription, lines):
        renewals.release(world, invoice, at_once=False)


def _change_terms(
    world: World, subscription: Subscription, phase: Phase | None, proration_behavior: str | None
) -> None:
    before, now = copy(subscription), subscription.timeline.now
    assert subscription.schedule is not None, "bug: only a schedule changes terms this way"
    if phase:
        phases.enter(subscription, phase)
    else:
        phases.follow_end(subscription.schedule, subscription)
    change = plan_change(
        world,
        subscription,
        before,
        restart=False,
        proration_behavior=proration_behavior or "create_prorations",
        proration_date=now,
    )
    invoice = bill_change(world, subscription, change)
    world.emit("customer.subscription.updated", subscription, before)
    if invoice:
        renewals.release(world, invoice, at_once=False)


@route(f"POST {PATH}/{{id}}/release", "preserve_cancel_date")
def release_schedule(call: Call) -> Schedule:
    schedule = _unfinished(call)
    phases.release(call.world, schedule, bool(call.params.get("preserve_cancel_date")))
    return schedule


@route(f"POST {PATH}/{{id}}/cancel", "invoice_now prorate")
def cancel_schedule(call: Call) -> Schedule:
    schedule = _unfinished(call)
    schedule.status, now = "canceled", schedule.customer.timeline.now
    schedule.update(canceled_at=now)
    call.world.emit("subscription_schedule.canceled", schedule)
    if schedule.subscription:
        options = {name: call.params.get(name) is not False for name in ("invoice_now", "prorate")}
        renewals.cancel(call.world, schedule.subscription, now, **options)
    return schedule


def _unfinished(call: Call) -> Schedule:
    schedule = call.world.get(Schedule, call.id)
    if schedule.subscription:
        renewals.catch_up(call.world, schedule.subscription)
    if schedule.status not in ("not_started", "active"):
        raise Refusal(f"This subscription schedule is {schedule.status}.")
    return schedule
