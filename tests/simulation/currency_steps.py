"""Exchange rates that come late, money in another currency, and bank fees."""

from datetime import timedelta
from decimal import Decimal

from onerater.currencies.missing import missing_rates
from onerater.currencies.recording import NewRate, enter_rate
from onerater.currencies.valuing import value_journal, value_where_rates_are_in
from onerater.receivables.payments import NewPayment, record_payment
from tests.simulation.catalogs import cents_of, money

_PER_EURO = {"USD": Decimal("1.1"), "JPY": Decimal(160)}


def _new_rate(world, currency, day):
    rate = _PER_EURO[currency] * world.random.randint(9000, 11000) / 10000
    return NewRate(base="EUR", quote=currency, rate=rate, date=day, is_checked=True)


def enter_rates(world, account):
    """Only for the last days, so that some entries are valued before earlier ones."""
    for currency in _PER_EURO:
        request = _new_rate(world, currency, world.now.date() - timedelta(days=3))
        assert world.insist(enter_rate, request.model_copy(update={"through": world.now.date()}))
    assert world.insist(value_where_rates_are_in)
    world.did("exchange rates entered")


def pay_from_abroad(world, account):
    """Pays most of an open invoice in another currency. The banks keep the rest."""
    for number, due in world.books.sql(
        "SELECT number, amount_due FROM invoices"
        " WHERE subscription = %s AND issuer = 'onerater' AND amount_due > 0 ORDER BY id LIMIT 1",
        [account.name],
    ):
        own, note = account.owes.currency, f"from abroad {next(world.serials)}"
        cents = cents_of(due, own) * 9 // 10 + 1
        currency = world.random.choice([code for code in ("EUR", *_PER_EURO) if code != own])
        worth = Decimal(account.money(cents)) * _PER_EURO.get(currency, 1) / _PER_EURO.get(own, 1)
        request = NewPayment(
            amount=money(int(worth * cents_of(Decimal(1), currency)) + 1, currency),
            currency=currency,
            settles=account.money(cents),
            invoices=[number],
            bank_fees=True,
            note=note,
        )
        if world.insist(record_payment, request, logged_as="payment recorded"):
            # To the customer, the fees are money paid: all that was due, if nothing came between.
            [(fees,)] = world.books.sql(
                "SELECT -sum(e.amount) FROM ledger_entries e JOIN payments p ON p.id = e.payment"
                " WHERE p.note = %s AND e.kind = 'bank_fee'",
                [note],
            )
            cents += cents_of(fees, own)
            world.payments[note] = (account.owes.purse, cents)
            world.model.cash[account.owes.purse] += cents
            world.did("payment in another currency, with bank fees", f"{cents} by {note}")


def supply_missing_rates(world):
    """Enters each rate that is named as missing, and values the journal."""
    with world.engine.db.connection() as connection:
        while missing := missing_rates(connection, "EUR"):
            enter_rate(world.engine, _new_rate(world, missing[0].currency, missing[0].day))
        value_journal(connection)


def wrong_values(world):
    """Every row has a value, and an account that is empty is worth nothing."""
    # The value of a row whose day was closed before its rate came is on the first open day.
    unvalued = """
        SELECT entry, kind FROM valued_journal('EUR') j WHERE accounting_amount IS NULL
          AND NOT EXISTS (SELECT FROM journal_additions a WHERE a.date > j.date
                          AND (a.valued_entry, a.position) = (j.entry, j.position))
    """
    for entry, kind in world.books.sql(unvalued):
        yield f"currencies: entry {entry} ({kind}) has no value, though no rate is missing"
    for account, customer, worth in world.books.sql(
        "SELECT account, customer, sum(accounting_amount) FROM valued_postings('EUR')"
        " WHERE account IN ('receivables', 'deferred_revenue', 'accrued_revenue')"
        " GROUP BY 1, 2, currency HAVING sum(amount) = 0 AND sum(accounting_amount) <> 0"
    ):
        yield f"currencies: {customer} has nothing on {account}, but that is worth {worth} EUR"
