"""A subscription's life on the clock: its invoices, renewals, trial end and cancellation."""

from copy import copy

from . import collection, discounts, drafts, payments, phases, statuses, tax
from .records import Invoice, Json, Line, Subscription, rehearsal_of
from .subscription_lines import charge_lines, credit_line, metered_lines
from .timeline import DAY, HOUR, cycle_containing
from .world import World

TRIAL_NOTICE_SECONDS = 3 * DAY
UNPAID_SECONDS_MAX = 23 * HOUR
RUNNING = ("trialing", "active", "past_due", "unpaid")


def begin_period(subscription: Subscription, start: int) -> None:
    subscription.period_start = start
    subscription.period_end = period_end_from(subscription, start)


def period_end_from(subscription: Subscription, time: int) -> int:
    if subscription.status == "trialing" and subscription.trial_end:
        end = subscription.trial_end
    else:
        _, end = cycle_containing(subscription.anchor, subscription.interval, time)
    return min(end, subscription.cancel_at or end)


def schedule_renewal(world: World, subscription: Subscription) -> None:
    end, timeline = subscription.period_end, subscription.timeline
    if subscription.announced_period_end == end:
        return
    subscription.announced_period_end = end
    timeline.schedule(end + world.quirks.draft_delay_seconds, catch_up, world, subscription)
    if (notice := end - world.quirks.upcoming_days * DAY) > timeline.now:
        timeline.schedule(notice, _announce_upcoming, world, subscription, end)
    if subscription.status == "trialing":
        timeline.schedule(end - TRIAL_NOTICE_SECONDS, _announce_trial_end, world, subscription, end)


def catch_up(world: World, subscription: Subscription) -> None:
    while subscription.status in RUNNING and subscription.period_end <= subscription.timeline.now:
        boundary = subscription.period_end
        if subscription.cancel_at == boundary:
            cancel(world, subscription, boundary, invoice_now=True)
        elif not _stops_after_trial(world, subscription):
            _renew(world, subscription)


def _stops_after_trial(world: World, subscription: Subscription) -> bool:
    if (
        subscription.status != "trialing"
        or subscription.without_card_after_trial == "create_invoice"
    ):
        return False
    if not subscription.charges_card or payments.method_for(world, subscription):
        return False
    if subscription.without_card_after_trial == "cancel":
        cancel(world, subscription, subscription.period_end)
    else:
        statuses.pause_subscription(world, subscription, "trial_end_without_payment_method")
    return True


def _renew(world: World, subscription: Subscription) -> None:
    previous = copy(subscription)
    lines = _move_period(world, subscription)
    ended_period = (previous.period_start, previous.period_end)
    invoice = None
    prebilled = subscription.period_end <= subscription.prebilled_until
    if lines or not prebilled or world.quirks.prebilled_renewals_are_invoiced:
        invoice = raise_invoice(world, subscription, "subscription_cycle", lines, ended_period)
    world.emit("customer.subscription.updated", subscription, previous)
    if invoice:
        release(world, invoice, at_once=False)
    schedule_renewal(world, subscription)


def _move_period(world: World, subscription: Subscription) -> list[Line]:
    boundary, interval = subscription.period_end, subscription.interval
    usage = metered_lines(world, subscription, boundary)
    if phase := phases.due_phase(subscription, boundary):
        phases.enter(subscription, phase)
    if subscription.interval != interval:
        subscription.anchor = boundary
    if subscription.status == "trialing":
        subscription.status = "active"
    begin_period(subscription, boundary)
    if subscription.period_end <= subscription.prebilled_until:
        return usage
    return charge_lines(world, subscription, boundary, subscription.period_end) + usage


def cancel(
    world: World,
    subscription: Subscription,
    at: int,
    *,
    invoice_now: bool = False,
    prorate: bool = False,
) -> None:
    customer, currency, quirks = subscription.customer, subscription.currency, world.quirks
    usage = metered_lines(world, subscription, at) if invoice_now else []
    for item in subscription.items if prorate else ():
        if credit := credit_line(world, item, at):
            drafts.create_item(world, customer, currency, credit)
    statuses.close_subscription(world, subscription, at, "cancellation_requested")
    leftovers = drafts.pending_items(world, customer, currency, subscription)
    takes_leftovers = invoice_now or quirks.leftover_items_billed
    if usage or (leftovers and takes_leftovers) or (invoice_now and quirks.empty_final_invoice):
        period = (subscription.period_start, at)
        invoice = raise_invoice(world, subscription, quirks.final_invoice_reason, usage, period)
        release(world, invoice, at_once=not quirks.final_invoice_is_draft)


def raise_invoice(
    world: World,
    subscription: Subscription,
    reason: str,
    lines: list[Line],
    period: tuple[int, int],
) -> Invoice:
    """Store a draft with the pending items and `lines`. Nobody hears of it until `release`."""
    invoice = _draft_for(world, subscription, reason, period)
    subscription.discounts = discounts.lasting(subscription.discounts, invoice.created)
    for item in subscription.items:
        item.discounts = discounts.lasting(item.discounts, invoice.created)
    drafts.store_draft(world, invoice)
    drafts.attach_pending_items(world, invoice)
    for line in lines:
        drafts.append_line(invoice, line)
    subscription.latest_invoice = invoice.id
    return invoice


def rehearse_invoice(
    world: World, subscription: Subscription, lines: list[Line], at: int
) -> Invoice:
    """Return the invoice that `lines` and the pending items would make then, and store nothing."""
    invoice = _draft_for(world, subscription, "upcoming", (subscription.period_start, at), at)
    items = drafts.pending_items(world, invoice.customer, invoice.currency, subscription)
    invoice.lines = (*(item.line for item in items), *lines)
    return invoice


def rehearse_renewal(world: World, subscription: Subscription) -> Invoice:
    rehearsal = rehearsal_of(subscription)
    rehearsal.schedule = copy(subscription.schedule)
    lines = _move_period(world, rehearsal)
    invoice = rehearse_invoice(world, rehearsal, lines, subscription.period_end)
    invoice.period_start = subscription.period_start
    return invoice


def _draft_for(
    world: World,
    subscription: Subscription,
    reason: str,
    period: tuple[int, int],
    created: int | None = None,
) -> Invoice:
    customer = subscription.customer
    invoice = drafts.new_draft(world, customer, subscription.currency, reason, subscription)
    invoice.created = created or invoice.created
    invoice.discounts = discounts.running(invoice.discounts, invoice.created)
    invoice.period_start, invoice.period_end = period
    invoice.auto_advance = True
    drafts.inherit(invoice, subscription)
    tax.follow_customer(world, invoice)
    return invoice


def release(
    world: World, invoice: Invoice, *, at_once: bool, charge: bool = True, on_session: bool = False
) -> None:
    """Set a subscription's new invoice going: final within the request, or as a draft."""
    subscription = invoice.subscription
    assert subscription is not None, "bug: only a subscription's invoices are released"
    if subscription.pause_collection:
        _release_paused(world, invoice, subscription.pause_collection["behavior"])
    elif at_once and invoice.charges_card:
        if collection.finalize(world, invoice) and charge:
            collection.collect(world, invoice, on_session)
        # As from Stripe, this `invoice.created` can show the invoice already paid.
        collection.announce_draft(world, invoice)
    else:
        if subscription.status == "unpaid" and world.quirks.unpaid_invoices_stay_draft:
            invoice.auto_advance = False
        collection.announce_draft(world, invoice)


def _release_paused(world: World, invoice: Invoice, behavior: str) -> None:
    invoice.auto_advance = False
    if world.quirks.invoice_created_when_paused:
        collection.announce_draft(world, invoice)
    if behavior == "keep_as_draft" or not collection.finalize(world, invoice):
        return
    if invoice.status == "open":
        (collection.void if behavior == "void" else collection.mark_uncollectible)(world, invoice)


def resume_collection(world: World, subscription: Subscription, pause: object) -> None:
    if subscription.pause_collection is pause and not subscription.ended:
        previous = copy(subscription)
        subscription.pause_collection = None
        world.emit("customer.subscription.updated", subscription, previous)


def invoice_pending_items(world: World, subscription: Subscription, setting: Json) -> None:
    """Bill the pending items, and do so again after each `pending_invoice_item_interval`."""
    if subscription["pending_invoice_item_interval"] is not setting or subscription.ended:
        return
    now, customer = subscription.timeline.now, subscription.customer
    waiting = drafts.pending_items(world, customer, subscription.currency, subscription)
    if waiting and subscription.status in RUNNING:
        reason = "automatic_pending_invoice_item_invoice"
        release(world, raise_invoice(world, subscription, reason, [], (now, now)), at_once=False)
    schedule_pending_items(world, subscription)


def schedule_pending_items(world: World, subscription: Subscription) -> None:
    setting, due = subscription["pending_invoice_item_interval"], None
    if setting:
        interval = setting["interval"], max(1, setting.get("interval_count") or 1)
        _, due = cycle_containing(subscription.anchor, interval, subscription.timeline.now)
        subscription.timeline.schedule(due, invoice_pending_items, world, subscription, setting)
    subscription.update(next_pending_invoice_item_invoice=due)


def check_threshold(world: World, subscription: Subscription) -> None:
    """Bill metered usage early once it comes to the subscription's threshold."""
    threshold = (subscription["billing_thresholds"] or {}).get("amount_gte")
    if not threshold or subscription.status not in RUNNING:
        return
    period = (subscription.period_start, subscription.timeline.now)
    usage = metered_lines(world, copy(subscription), period[1])
    if sum(line.amount for line in usage) >= threshold:
        subscription.metered_usage = 0
        invoice = raise_invoice(world, subscription, "subscription_threshold", usage, period)
        release(world, invoice, at_once=True)


def expire_if_incomplete(world: World, subscription: Subscription) -> None:
    if subscription.status == "incomplete" and subscription.latest_invoice:
        invoice = world.get(Invoice, subscription.latest_invoice)
        if invoice.status != "draft":
            collection.void(world, invoice)


def _announce_upcoming(world: World, subscription: Subscription, end: int) -> None:
    renews = subscription.status in RUNNING and subscription.cancel_at != end
    if not renews or subscription.period_end != end or not subscription.charges_card:
        return
    invoice = rehearse_renewal(world, subscription)
    invoice.id = ""
    world.emit("invoice.upcoming", invoice)


def _announce_trial_end(world: World, subscription: Subscription, end: int) -> None:
    if subscription.status == "trialing" and subscription.trial_end == end:
        world.emit("customer.subscription.trial_will_end", subscription)
