"""What the application does: it reports usage, late and more than once, and corrects it."""

import json
from datetime import timedelta
from fractions import Fraction

from onerater.usage.corrections import replace_event, void_events
from onerater.usage.ingest import record_events
from tests.simulation.catalogs import PROPERTIES, decimal
from tests.simulation.model.arithmetic import seconds
from tests.simulation.model.catalog import AGGREGATIONS
from tests.simulation.model.subscription import Event
from tests.simulation.world import BrokenPromiseError


def report(world, account, meter, time, value, properties=()):
    """Returns the event as it is to be sent. It is owed from now on, since senders persist."""
    event = Event(time, f"e{next(world.serials):04}", meter, Fraction(value), properties)
    account.owes.events[event.id] = event
    amount = " ".join([str(decimal(event.value)), *dict(properties).values()])
    world.say(f"usage {event.id}: {account.name} {meter} {amount} at {time}")
    fields = {"id": event.id, "customer": account.customer, "meter": meter}
    if properties:
        fields["properties"] = dict(properties)
    if sum(other.customer == account.customer for other in world.accounts.values()) > 1:
        fields["subscription"] = account.name
    return fields | {"time": time.isoformat(), "value": str(decimal(event.value))}


def report_random_usage(world):
    random, batch = world.random, []
    for _ in range(random.randint(1, 6)):
        account = random.choice(list(world.accounts.values()))
        meter, time = random.choice([*AGGREGATIONS, "envelopes"]), _random_time(world, account)
        if not _is_credited(account, meter, time):
            value = _random_value(random, meter)
            batch.append(report(world, account, meter, time, value, _random_properties(world)))
            if world.model.period_at(account.owes, time, of_usage=True).end <= world.now:
                world.record.features["usage late"] += 1
    world.unacknowledged_batches.append(batch)
    if random.random() < 0.15:
        world.did("usage repeated")
        world.unacknowledged_batches.append(batch[::-1])


def start_senders(world):
    for batch in world.unacknowledged_batches:
        if world.random.random() < 0.1:
            world.did("usage through the inbox")
            world.start("application", _write_to_inbox, world, batch)
        else:
            world.start("sender", send, world, batch)


def send(engine, world, batch):
    if rejected := record_events(engine, batch).rejected:
        raise BrokenPromiseError(f"events were rejected: {rejected}")
    _acknowledge(world, batch)


def _write_to_inbox(engine, world, batch):
    with engine.db.transaction() as connection:
        for event in batch:
            connection.execute("INSERT INTO event_inbox (event) VALUES (%s)", [json.dumps(event)])
    _acknowledge(world, batch)


def _acknowledge(world, batch):
    world.unacknowledged_batches = [b for b in world.unacknowledged_batches if b is not batch]


def correct_usage(world, account):
    random, events = world.random, account.owes.events
    if not (free := [e for e in events.values() if not _is_credited(account, e.meter, e.time)]):
        return
    event = random.choice(free)
    if random.random() < 0.4:
        void(world, account, event)
        return
    new = event._replace(value=Fraction(_random_value(random, event.meter)))
    if random.random() < 0.3:
        new = new._replace(time=_random_time(world, account))
    changes = {"value": str(decimal(new.value)), "time": new.time.isoformat()}
    if not _is_credited(account, new.meter, new.time) and world.insist(
        replace_event, account.customer, event.id, changes, "misread"
    ):
        events[event.id] = new
        world.did("usage replaced", f"{event.id}: {changes}")


def void(world, account, event):
    if world.insist(void_events, account.customer, [event.id], "never happened"):
        del account.owes.events[event.id]
        world.did("usage voided", event.id)


def _is_credited(account, meter, time):
    return any(key.item == meter and key.start <= time < key.end for key in account.credited)


def _random_value(random, meter):
    if AGGREGATIONS[meter] == "unique":
        return random.randint(1, 5)
    return Fraction(random.randint(0, 400), random.choice([1, 4, 10]))


def _random_properties(world):
    if not world.has_terms:
        return ()
    chosen = [(key, world.random.choice([*values, None])) for key, values in PROPERTIES.items()]
    return tuple((key, value) for key, value in chosen if value)


def _random_time(world, account):
    random, owes = world.random, account.owes
    first = owes.stretches[0].start
    time = first + timedelta(seconds=random.randint(0, seconds(first, world.now)))
    edge = world.model.period_at(owes, time, of_usage=True).end
    earlier = [event.time for event in owes.events.values()][-1:]
    awkward = [edge, edge - timedelta(seconds=1), *earlier]
    return min(world.now, random.choice([world.now] * 3 + [time] * 3 + awkward))
