"""A contract as it is written, and the phases that it comes to."""

from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from tests.simulation.model.arithmetic import add_months, nearest
from tests.simulation.model.subscription import NO_PHASE

# More than any history lives to see.
_RENEWALS = 40


class Contract(NamedTuple):
    # By each phase's start, the keys that it names. A key that it clears is None.
    named: dict
    committed_until: datetime | None = None
    # If set, it renews monthly with this percentage on top.
    uplift: int | None = None
    # Each is (start, end).
    pauses: tuple = ()

    def renewals(self, zone):
        count = 0 if self.uplift is None else _RENEWALS
        return [add_months(self.committed_until, months, zone) for months in range(count)]

    def phases(self, zone):
        renewals, phases, phase = self.renewals(zone), [], NO_PHASE
        for start in sorted({*self.named, *renewals}):
            if start in renewals:
                phase = _raised(phase, 1 + Fraction(self.uplift, 100))
            phases.append(phase := inheriting(phase, start, self.named.get(start, {})))
        if phase.minimum and phase.minimum.per == "phase" and not renewals:
            phases.append(inheriting(phase, self.committed_until, {"minimum": None}))
        return phases


def inheriting(phase, start, named):
    usage = dict(phase.usage)
    for meter, keys in named.get("usage", {}).items():
        usage[meter] = {} if keys is None else usage.get(meter, {}) | keys
    prices = phase.fee_prices | named.get("fee_prices", {})
    return phase._replace(
        **{key: named[key] for key in ("discounts", "minimum", "prepaid") if key in named},
        start=start,
        usage=usage,
        fee_prices={item: cents for item, cents in prices.items() if cents is not None},
        sets={key: named[key] for key in ("plan", "seats", "addons") if key in named},
    )


def _raised(phase, factor):
    """Only the contract's own prices rise. Those of usage are not rounded."""

    def raised(keys):
        tiers = [(up_to, rate * factor, flat) for up_to, rate, flat in keys.get("tiers", ())]
        return keys | {"tiers": tuple(tiers)} if tiers else keys

    minimum = phase.minimum
    return phase._replace(
        fee_prices={item: nearest(cents * factor) for item, cents in phase.fee_prices.items()},
        usage={meter: raised(keys) for meter, keys in phase.usage.items()},
        minimum=minimum and minimum._replace(cents=nearest(minimum.cents * factor)),
    )
