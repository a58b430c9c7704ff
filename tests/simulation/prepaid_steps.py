"""Prepaid credit is bought, given and withdrawn."""

from datetime import timedelta

from onerater.prepaid.granting import NewGrant, grant_credit
from onerater.prepaid.withdrawing import Withdrawal, withdraw_grant
from tests.simulation.model.arithmetic import NEVER
from tests.simulation.model.prepaid import Grant
from tests.simulation.usage_steps import void


def grant(world, account):
    random, now = world.random, world.now
    cents = random.choice([300, 3000, 30_000]) + random.randrange(100)
    starts = now + timedelta(days=random.choice([-40, 0, 0, 20]))
    expires = random.choice([NEVER, max(now, starts) + timedelta(days=random.randint(1, 50))])
    give(world, account, cents, random.choice([0, cents * 9 // 10]), starts, expires)


def give(world, account, cents, price, starts, expires=NEVER):
    new = Grant(expires, starts, f"grant-{next(world.serials)}", account.owes.purse, cents)
    request = NewGrant(
        id=new.id,
        customer=account.customer,
        currency=account.owes.currency,
        amount=account.money(cents),
        price=account.money(price) if price else None,
        starts_at=starts,
        expires_at=None if expires == NEVER else expires,
    )
    if world.insist(grant_credit, request):
        world.model.grants[new.id], world.model.grant_prices[new.id] = new, price
        world.did(f"credit {'bought' if price else 'given'}", f"{account.name}: {new}")


def void_usage_that_it_paid_for(world, account):
    paid = [key for (key, _), cents in world.draws.ledger.drawn.items() if cents]
    for key in world.random.sample(paid, min(1, len(paid))):
        drew = world.accounts[key.subscription]
        period = world.model.period_at(drew.owes, key.start, of_usage=True)
        for event in [e for e in drew.owes.events.values() if key.start <= e.time < period.end][:3]:
            void(world, drew, event)


def withdraw(world, account):
    model = world.model
    for id, each in model.grants.items():
        if each.purse == account.owes.purse and id not in model.withdrawn:
            if world.insist(
                withdraw_grant,
                id,
                Withdrawal(keep_invoice=True),
                logged_as="prepaid credit withdrawn",
            ):
                model.withdrawn.add(id)
                world.did("credit withdrawn", id)
            return
