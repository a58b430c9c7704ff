"""Prices agreed with one customer, and how they lie over the catalog's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from onerater.catalog.store.negotiated_prices import PriceRow
from onerater.rating.price_keys import KEYS_OF_ANY_MODEL, keys_of_any_model
from onerater.rating.prices import UsagePrice, parse_usage_price


@dataclass(frozen=True, slots=True)
class NegotiatedPrice:
    """One decision, as it bears on one subscription. The schema explains each column."""

    id: int
    plan: str
    meter: str | None
    effective_from: datetime
    seat_price: Decimal | None
    usage_price: UsagePrice | None
    named_keys: list[str] | None
    withdraws: int | None

    @classmethod
    def from_row(cls, row: PriceRow, subscription_id: str) -> "NegotiatedPrice":
        own_start = row.starts.get(subscription_id)
        return cls(
            row.id,
            row.plan,
            row.meter,
            datetime.fromisoformat(own_start) if own_start else row.effective_from,
            row.seat_price,
            parse_usage_price(row.usage_price) if row.usage_price else None,
            row.named_keys,
            row.withdraws,
        )

    def laid_over(self, price: UsagePrice) -> UsagePrice:
        """Returns the price with the agreed keys changed."""
        assert self.usage_price is not None
        if self.named_keys is None:
            return self.usage_price
        named = {key: getattr(self.usage_price, key) for key in self.named_keys}
        if price.model == self.usage_price.model or named.keys() <= KEYS_OF_ANY_MODEL:
            return price.model_copy(update=named)
        # One model's keys mean nothing to another, so only those of any model carry over.
        return self.usage_price.model_copy(update=keys_of_any_model(price) | named)


def decided_for(
    decisions: Iterable[NegotiatedPrice], plan: str, meter: str | None, period_start: datetime
) -> list[NegotiatedPrice]:
    """Returns the decisions that bear on a period, withdrawals included."""
    return [
        each
        for each in decisions
        if each.plan == plan and each.meter == meter and each.effective_from <= period_start
    ]


def standing(decisions: Sequence[NegotiatedPrice]) -> list[NegotiatedPrice]:
    """Returns the agreements that are neither withdrawn nor followed by a return to the catalog."""
    withdrawn = {each.withdraws for each in decisions}
    kept: list[NegotiatedPrice] = []
    for each in decisions:
        if each.withdraws is None and each.id not in withdrawn:
            is_return = each.seat_price is None and each.usage_price is None
            kept = [] if is_return else [*kept, each]
    return kept


def agreed_usage_price(
    listed: UsagePrice, decisions: Sequence[NegotiatedPrice]
) -> tuple[UsagePrice, int | None]:
    """Returns the price, and the last decision behind it unless it is the catalog's."""
    agreements = standing(decisions)
    for agreement in agreements:
        listed = agreement.laid_over(listed)
    return listed, decisions[-1].id if agreements else None
