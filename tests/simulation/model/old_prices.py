"""Subscriptions that stay on an earlier catalog's prices."""

from dataclasses import dataclass
from datetime import datetime

from tests.simulation.model.arithmetic import NEVER


@dataclass
class OldPrices:
    """A plan's or an add-on's, for periods that start in [since, until)."""

    plan: str
    # Its place among the model's catalogs.
    catalog: int
    since: datetime
    until: datetime = NEVER


def keep_old_prices(model, subscription, now):
    """Of all that it has or is set to get, just before a new catalog."""
    starts = [each.start for each in (*subscription.terms, *subscription.phases)]
    terms = [subscription.term_at(max(start, now)) for start in starts]
    for plan in {name for term in terms for name in (term.plan, *dict(term.addons))} | (
        {subscription.stretch_at(now).second_plan} - {None}
    ):
        since = max([now, *(old.until for old in subscription.old_prices if old.plan == plan)])
        if since != NEVER:
            subscription.old_prices.append(OldPrices(plan, len(model.catalogs) - 1, since))


def end_old_prices(subscription, start, now):
    """Asking again before the start has come moves it."""
    standing = [old for old in subscription.old_prices if now < old.until]
    last = {old.plan: old for old in standing if old.since < old.until}
    for old in standing:
        old.until = max(old.since, start if old is last.get(old.plan) else min(start, old.until))


def as_kept(model, subscription, name, period_start, plan):
    """`plan` is the current catalog's, which still says what meters are priced."""
    for old in subscription.old_prices:
        if old.plan == name and old.since <= period_start < old.until:
            versions = [plans[name] for _, plans in model.catalogs[old.catalog :]]
            usage = {
                meter: next(each.usage[meter] for each in versions if meter in each.usage)
                for meter in plan.usage
            }
            return versions[0]._replace(usage=usage)
    return plan
