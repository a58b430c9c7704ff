"""Prepaid credit. It is drawn as usage is billed, so the model is told the order of billing."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from tests.simulation.model.arithmetic import NEVER


class Grant(NamedTuple):
    """In the order in which grants are drawn."""

    expires: datetime
    starts: datetime
    id: str
    purse: tuple
    cents: int
    # Set if it recurs and does not roll over: that subscription has it for one period only.
    subscription: str | None = None

    def covers(self, purse, period):
        if period.subscription == self.subscription:
            return period.start == self.starts
        return purse == self.purse and self.starts < period.end and period.start < self.expires


def recurring_grants(model, subscription, now):
    """By the period's start: each one's cents, and when it may expire.

    That depends on whether the period was known to be cut short.
    """
    return {
        period.start: (
            allowance.cents,
            {NEVER} if allowance.rolls_over else {period.end, period.whole[1]},
        )
        for period in model.periods(subscription, now, of_usage=True)
        if not (period.stretch.is_free or subscription.is_paused_at(period.start))
        and (
            allowance := subscription.phase_at(period.start).prepaid
            or model.plan_for(
                subscription, subscription.term_at(period.start).plan, period.start
            ).prepaid
        )
    }


class Ledger:
    """A period is a `Key`, whose item is "prepaid"."""

    def __init__(self):
        # By period, before credit; and by period and grant.
        self.owed, self.drawn = Counter(), Counter()

    def left_of(self, grant):
        return grant.cents - sum(cents for (_, id), cents in self.drawn.items() if id == grant.id)

    def draws_for(self, rises, grants, purses):
        """What one rating draws, or gives back if negative, when periods rise by these cents."""
        draws, left = Counter(), {grant: self.left_of(grant) for grant in grants}

        def draw(period, grant, cents):
            draws[period, grant.id] += cents
            left[grant] -= cents
            return cents

        # Cash goes back first, and then credit, to the grant that expires last.
        for period in (period for period, rise in rises.items() if rise < 0):
            drawn = {
                grant: self.drawn[_whole(period), grant.id]
                for grant in sorted(grants, reverse=True)
            }
            excess = max(0, sum(drawn.values()) - self.owed[_whole(period)] - rises[period])
            for grant, cents in drawn.items():
                excess += draw(period, grant, -min(excess, cents))
        for period in sorted(rises, key=lambda period: (period.end, period.subscription)):
            unpaid = max(0, rises[period])
            for grant in sorted(grants):
                if grant.covers(purses[period.subscription], period):
                    unpaid -= draw(period, grant, max(0, min(unpaid, left[grant])))
        return {key: cents for key, cents in draws.items() if cents}

    def enter(self, rises, draws):
        for period, cents in rises.items():
            self.owed[_whole(period)] += cents
        for (period, grant), cents in draws.items():
            self.drawn[_whole(period), grant] += cents


def _whole(period):
    """An early rating ends before its period does."""
    return period._replace(end=None)
