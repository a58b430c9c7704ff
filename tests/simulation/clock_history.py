"""One random history on a Stripe test clock, which runs through months while hours pass."""

from datetime import UTC, datetime, timedelta
from random import Random

from onerater.sandbox.simulator import Quirks
from tests.simulation import stripe_steps, usage_steps
from tests.simulation.accounts import Account, set_up, subscribe_in_stripe
from tests.simulation.checks import differences
from tests.simulation.faults import Calm, Storm
from tests.simulation.model.subscription import Subscription
from tests.simulation.world import BrokenPromiseError, open_world

_ROUNDS = 12
_START = datetime(2027, 12, 1, tzinfo=UTC)


class _OnTestClock:
    """The world as the steps and the model see it: `now` is the test clock's."""

    def __init__(self, world, time):
        self.world, self.now = world, time
        self.clock = world.sim.create_clock(time)

    def __getattr__(self, name):
        return getattr(self.world, name)

    def advance_to(self, time):
        self.now = time
        self.sim.advance_clock(self.clock, time)


class _StormWithoutLoss(Storm):
    """Stripe lists nothing that is on a test clock, so only its webhooks can tell of it."""

    def fate_of_webhook(self):
        fate = super().fate_of_webhook()
        return None if fate == "dropped" else fate


def run_clock_history(url, seed, record):
    random = Random(f"clock {seed}")
    quirks = Quirks(events_dated_by_test_clock=random.random() < 0.5)
    with open_world(url, seed, _START, quirks, None, record) as world:
        set_up(world)
        world.may_stall = False
        # The clock stays behind the wall's, since usage cannot be sent from the future.
        clocked = _OnTestClock(world, _START - timedelta(days=400, seconds=random.randrange(10**7)))
        account = _sign_up(clocked)
        storm = _StormWithoutLoss(Random(f"faults {seed}"))
        for _ in range(_ROUNDS):
            _advance(clocked, timedelta(seconds=random.randint(10, 20 * 86400)))
            usage_steps.report_random_usage(clocked)
            random.choice([stripe_steps.change_in_stripe, usage_steps.correct_usage])(
                clocked, account
            )
            world.weather = storm
            usage_steps.start_senders(world)
            world.start_webhooks(shuffled=True)
            world.start_jobs("upkeep")
            world.run()
            _let_webhooks_arrive(world)
        for _ in range(2):
            [boundary] = world.model.next_boundaries(clocked.now)
            while clocked.now < boundary:
                _advance(clocked, timedelta(days=30))
        if faults := list(differences(clocked)):
            raise BrokenPromiseError("\n".join(faults))


def _sign_up(world):
    world.books.customer("acme")
    account = Account(Subscription("acme", "acme", "EUR", "UTC", [], []))
    account.stripe_customer = world.sim.create_customer(test_clock=world.clock)
    subscribe_in_stripe(world, account, "team", 1)
    world.accounts["acme"], world.model.subscriptions["acme"] = account, account.owes
    world.did("subscription on a test clock")
    return account


def _advance(clocked, span):
    """It stops at a renewal, as a person does who wants to see the usage on Stripe's draft."""
    _let_webhooks_arrive(clocked.world)
    [boundary] = clocked.model.next_boundaries(clocked.now)
    if clocked.now + span < boundary:
        clocked.advance_to(clocked.now + span)
        return
    for wait in (timedelta(minutes=5), timedelta(hours=2)):
        clocked.advance_to(boundary + wait)
        _let_webhooks_arrive(clocked.world)


def _let_webhooks_arrive(world):
    world.weather = Calm()
    usage_steps.start_senders(world)
    world.pass_time(world.now + timedelta(hours=4))
    world.work("upkeep")
