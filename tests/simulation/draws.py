"""Follows each rating as it commits, and checks its draws against the model's ledger.

The product says when a period was rated and when a grant came into force. The model says what must
then be drawn, and from which grant. The sums that the ratings come to are checked by themselves.
"""

from collections import Counter
from itertools import combinations

from tests.simulation.catalogs import cents_of
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.prepaid import Grant, Ledger
from tests.simulation.model.subscription import Key

_MEASUREMENTS = """
    SELECT m.id, subscription, period_start, period_end, stage, rate, amount, m.currency, s.customer
    FROM onerater.measurements m JOIN onerater.subscriptions s ON s.id = subscription
    WHERE replaces IS NULL AND m.id <> ALL(%s)
"""
_GRANTS = """
    SELECT expires_at, starts_at, id, customer, currency, amount - greatest(called_back, refunded),
           CASE WHEN expires_at IS NOT NULL THEN subscription END
    FROM onerater.prepaid_grants WHERE is_in_force
"""


class Draws:
    def __init__(self, ask):
        self.ask, self.ledger, self.faults = ask, Ledger(), []
        self.returns = 0
        self._seen, self._grants, self._grants_at_rest = [], {}, {}

    def after_commit(self):
        before, self._grants = self._grants, self._read_grants()
        rises, draws, purses = Counter(), Counter(), {}
        for id, name, start, end, stage, grant, amount, currency, customer in self.ask(
            _MEASUREMENTS, self._seen
        ):
            self._seen.append(id)
            period, purses[name] = Key(name, "prepaid", start, end), (customer, currency)
            if stage == "prepaid":
                draws[period, grant] -= cents_of(amount, currency)
            else:
                rises[period] += cents_of(amount, currency)
        due = [self.ledger.draws_for(rises, grants, purses) for grants in self._views(before)]
        if dict(draws) not in due:
            self.faults.append(f"prepaid: drawn {_told(draws)}, and not {_told(due[0])}")
        self.returns += min(draws.values(), default=0) < 0
        self.ledger.enter(rises, draws)

    def at_rest(self):
        self._grants_at_rest = self._grants

    def _views(self, before):
        """A grant that came into force while the rating ran may have been too late for it."""
        fresh = before.keys() - self._grants_at_rest.keys()
        for count in range(len(fresh) + 1):
            for missed in combinations(fresh, count):
                yield [grant for id, grant in self._grants.items() if id not in missed]

    def _read_grants(self):
        return {
            id: Grant(end or NEVER, start, id, (customer, currency), cents_of(most, currency), own)
            for end, start, id, customer, currency, most, own in self.ask(_GRANTS)
        }


def _told(draws):
    return [f"{cents} of {grant} for {period}" for (period, grant), cents in draws.items()]
