"""Enforcing a committed term: what ending or lowering it early would cost us.

The rest is worked out by the sweep's own code: what it would bill until the term ends, less what
it would bill after the change. It is billed as a charge, except for a minimum that an end cuts
short: that stays a minimum, so that usage up to the end is not paid for twice.
"""

from copy import copy
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from onerater.billing.drafting import work_out_bills
from onerater.catalog.days import Days
from onerater.catalog.pricebook import PriceBook
from onerater.changes.contracts.fee_terms import (
    in_force_from,
    rescheduled,
    set_by_contract,
    set_by_hand,
)
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, RefusedError
from onerater.invoices.left_to_give_back import Billed
from onerater.languages.phrases import Phrase
from onerater.rating.minimums import Commitment
from onerater.rating.money import format_money
from onerater.subscriptions.calendar import next_due
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.charges import has_charge_for_early_end, insert_charge
from onerater.subscriptions.store.contracts import StoredContract, contracts_of
from onerater.subscriptions.store.subscriptions.dates import save_rest_of_minimums
from onerater.usage.watermark import latest_seq

Choice = Literal["bill", "waive"]
RestOfTerm = Annotated[
    Choice | None,
    Field(description="Needed to end or lower a contract inside its committed term."),
]

_BOUNDARIES_MAX = 1_300
_ZERO = Decimal(0)


class _Worth(NamedTuple):
    """What a subscription will still be billed, net of tax and without one-off charges."""

    # Before prepaid credit.
    total: Decimal
    fees: Decimal
    drawn: Decimal
    minimums: list[Commitment]
    # Blocked usage leaves its period's minimums out.
    is_complete: bool

    def beyond(self, shorter: "_Worth", per: str, end: datetime) -> Decimal | None:
        """Returns how much more usage it asks for than a minimum that `end` cuts short."""
        whole = {each.start: each for each in self.minimums if each.per == per}
        for cut in shorter.minimums:
            if (cut.per, cut.end) == (per, end) and (full := whole.get(cut.start)):
                return (full.minimum - (full.fees or 0)) - (cut.minimum - (cut.fees or 0))
        return None


class CommittedTerm(NamedTuple):
    """A locked subscription as it stood before a change, and the term that then bound it."""

    connection: Connection
    engine: Engine
    book: PriceBook
    before: Subscription
    stored: StoredContract
    until: datetime

    def settle_early_end(self, after: Subscription, choice: Choice | None) -> None:
        """Bills or waives the rest, or refuses, if the subscription now ends inside the term."""
        if after.ends_at is None or after.ends_at >= self.until:
            return
        with_usage = latest_seq(self.connection)
        was, will_be = (self._worth(each, with_usage) for each in (self.before, after))
        rest = self._consented_rest("Ending", was, will_be, choice)
        if choice == "bill":
            after.rest_of_period_minimum = was.beyond(will_be, "period", after.ends_at)
            after.rest_of_phase_minimum = was.beyond(will_be, "phase", after.ends_at)
            save_rest_of_minimums(self.connection, after)
            self._charge(was, self._worth(after, with_usage), rest, after.ends_at)

    def settle_lowering(self, after: Subscription, since: datetime, choice: Choice | None) -> None:
        """Bills or waives the rest, or refuses, if fees or minimums fall below the contract's.

        What was added by hand on top of the contract may be taken away again.
        """
        if since >= self.until:
            return
        was = min(map(self._worth, (self.before, self._as_agreed(since))), key=lambda x: x[:2])
        will_be = self._worth(after)
        if will_be.total < was.total or will_be.fees < was.fees:
            rest = self._consented_rest("Lowering", was, will_be, choice)
            if choice == "bill":
                self._charge(was, will_be, rest, None)

    def waive_or_refuse(self, key: str, choice: Choice | None) -> None:
        """Lets an amendment give up part of the commitment only where it is waived by name."""
        if choice != "waive":
            raise RefusedError(
                f"{key}: {self._binding}, and this gives up part of that. Nothing can be billed "
                'for it here; to go ahead, waive it with --rest-of-term waive ("rest_of_term").'
            )
        self._record("waived", key=key)

    @property
    def _binding(self) -> str:
        return f"{self.before.id!r} is committed until {self._day(self.until)}"

    def _day(self, instant: datetime) -> str:
        return local_time(instant, self.before.timezone)

    def _as_agreed(self, since: datetime) -> Subscription:
        s = self.before
        by_contract = set_by_contract(self.stored.contract, s.phases, s.started_at)
        # Keys that the contract never names are committed as they stood when it began.
        earlier = {t: v for t, v in set_by_hand(s, by_contract).items() if t <= min(by_contract)}
        since = max(since, *(term.starts_at for term in s.terms if term.is_settled))
        try:
            return rescheduled(s, self.book, in_force_from(earlier, by_contract), since)
        except InvalidInputError:
            # It was moved to a longer interval, and cannot go back in mid period.
            return s

    def _worth(self, subscription: Subscription, watermark: int = 0) -> _Worth:
        """Sums its bills as if it ended with the term, counting new usage up to `watermark`."""
        s = replace(subscription, terms=[copy(term) for term in subscription.terms])
        if s.ends_at is None or s.ends_at > self.until:
            s.ends_at, s.credit_unused_seats = self.until, True
        s.usage_watermark = min(s.usage_watermark, watermark)
        s.current_period_end = next_due(s, self.book)
        run, bills = work_out_bills(
            self.connection,
            self.book,
            Billed(self.connection),
            [s],
            until=self.until,
            watermark=watermark,
            now=self.engine.effective_at(),
            boundaries_max=_BOUNDARIES_MAX,
        )
        lines = [line for bill in bills for line in bill.lines if line.type != "charge"]
        drawn = sum((line.amount for line in lines if line.type == "prepaid_draw"), _ZERO)
        fees = sum((line.amount for line in lines if not line.measurement), _ZERO)
        total = sum((line.amount for line in lines), _ZERO) - drawn
        is_complete = all(period.is_rated for period in run.rating.closing)
        return _Worth(total, fees, drawn, run.rating.commitments, is_complete)

    def _consented_rest(
        self, verb: str, was: _Worth, will_be: _Worth, choice: Choice | None
    ) -> str:
        """Records the choice and returns the amount at stake, or refuses if there is no choice."""
        s, rest = self.before, max(was.total - will_be.total, _ZERO)
        amount = f"{format_money(rest, s.currency)} {s.currency}"
        if choice is None:
            raise RefusedError(
                f"{self._binding}. {verb} it earlier leaves {amount} of fees and minimums "
                "unbilled, before tax. Bill that or waive it, with --rest-of-term bill or "
                '--rest-of-term waive ("rest_of_term").'
            )
        self._record("billed" if choice == "bill" else "waived", amount=amount)
        return amount

    def _charge(self, was: _Worth, will_be: _Worth, at_stake: str, end: datetime | None) -> None:
        if not was.is_complete and any(phase.minimum for phase in self.before.phases):
            raise RefusedError(
                "Some of its usage is blocked, so the rest of its minimum is not known. Release "
                "that first: onerater findings list says how."
            )
        if was.drawn != will_be.drawn:
            raise RefusedError(
                f"Prepaid credit would have paid for part of the rest, which is {at_stake} "
                "before credit. Waive it, and add a one-off charge for what you agree."
            )
        if (rest := was.total - will_be.total) > 0:
            until = Days(self.before.timezone).day_of(self.until)
            due_at = end or self.engine.effective_at()
            insert_charge(
                self.connection,
                self.before.id,
                Phrase("line.rest_of_term", days={"day": until}),
                Decimal(1),
                rest,
                due_at,
                is_for_early_end=end is not None,
            )

    def _record(self, how: str, **detail: object) -> None:
        action, subject = f"rest of committed term {how}", f"subscription:{self.before.id}"
        record_activity(self.connection, self.engine, action, subject, until=self.until, **detail)


def committed_term(
    connection: Connection, engine: Engine, book: PriceBook, subscription: Subscription
) -> CommittedTerm | None:
    """Returns the term that binds a locked subscription, if any does. Call it before the change."""
    if subscription.contract is None:
        return None
    owes_minimum = subscription.rest_of_period_minimum or subscription.rest_of_phase_minimum
    if (owes_minimum and subscription.status != "canceled") or has_charge_for_early_end(
        connection, subscription.id
    ):
        raise RefusedError(
            f"{subscription.id!r} is set to end with the rest of its term billed. Resume it, "
            "make the change, and then cancel it again, so that the rest is worked out anew."
        )
    stored = contracts_of(connection, [subscription.id])[subscription.id]
    if (until := stored.commitment.end_at(engine.effective_at())) is None:
        return None
    # An end that is set already was accepted then, and keeps the term from renewing.
    until = min(until, subscription.ends_at or until)
    if until <= subscription.usage_closed_through:
        return None
    return CommittedTerm(connection, engine, book, subscription, stored, until)
