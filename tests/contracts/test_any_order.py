"""However usage arrives, and wherever sweeps fall in between, the stages add up to the same."""

from collections import Counter, defaultdict
from datetime import timedelta
from decimal import Decimal
from random import Random

import pytest

from onerater.audit.run import audit
from onerater.usage.corrections import void_events
from onerater.usage.ingest import record_events
from tests.books import at, plan
from tests.dimensions.shorthand import rates, sell, unit

START = at("2026-04-01")
SWEEPS = [START + timedelta(days=days) for days in (20, 30, 45, 61, 75, 91, 122, 153)]
ORDERS = 6
VOLUME = 'model = "volume", tiers = [{ up_to = 500, price = "0.333" }, { price = "0.111" }]'
PLAN = plan(
    envelopes=unit("0.173", "included_per_seat = 20, " + rates(DE=VOLUME)),
    mailboxes="0.371",
    gigabytes="0.29",
)
CONTRACT = """
subscription = "{name}"
customer = "{name}"

[[phases]]
start = 2026-04-01
plan = "team"
seats = 3
discounts = [{{ percent = "12.5", on = "all" }}, {{ amount = "{amount}", on = "all" }}]
minimum = {{ amount = "{for_phase}", per = "phase" }}

[[phases]]
start = 2026-05-{day}
seats = 5
discounts = [{{ percent = "33.3", on = "usage" }}]
minimum = {{ amount = "{for_period}", counts = "all" }}
usage.mailboxes = {{ price = "0.217" }}
"""


def random_event(random, number):
    return {
        "id": f"e{number}",
        "meter": random.choice(["envelopes", "envelopes", "mailboxes", "gigabytes"]),
        "time": (START + timedelta(seconds=random.randrange(91 * 86400))).isoformat(),
        "value": random.randint(1, 400),
        "properties": {"country": random.choice(["DE", "FR"])},
    }


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_arrival_changes_the_price_the_discount_or_the_shortfall(books, seed):
    random, names = Random(seed), [f"c{number}" for number in range(ORDERS)]
    books.move_to(START)
    sell(books, PLAN, tax="19")
    terms = {"amount": random.randint(10, 60), "day": random.randint(10, 28)}
    terms |= {"for_phase": random.randint(300, 700), "for_period": random.randint(250, 450)}
    for name in names:
        books.contract(CONTRACT.format(name=name, **terms))
    # The first customer's events all come in time. The others also get some that are voided again.
    events = [random_event(random, number) for number in range(24)]
    arriving, voided = defaultdict(list), defaultdict(list)
    for name in names:
        for event in events[: 18 if name == names[0] else None]:
            sweeps = [time for time in SWEEPS if at(event["time"]) < time]
            sweeps = sweeps[: 1 if name == names[0] else None]
            arriving[arrival := random.choice(sweeps)].append(event | {"customer": name})
            if event in events[18:]:
                voided[random.choice(SWEEPS[SWEEPS.index(arrival) :])].append((name, event["id"]))
    for time in SWEEPS:
        books.move_to(time)
        random.shuffle(arriving[time])
        assert not record_events(books.engine, arriving[time]).rejected
        for name, event in voided[time]:
            void_events(books.engine, name, [event], "never happened")
        books.sweep()
    books.sweep("2026-10-01")

    sums, counts = [], set()
    for name in names:
        sums.append(Counter())
        counts.add(len(lines := books.lines("usage", customer=name)))
        for line in lines:
            sums[-1][line.period_start, line.meter or line.type, line.rate] += Decimal(line.amount)
    assert all(each == sums[0] for each in sums)
    assert {"usage_discount", "shortfall"} < {item for _, item, _ in sums[0]}
    assert len(counts) > 2
    assert audit(books.engine).violations == []
