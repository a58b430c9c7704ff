"""Contracts that a restore has forgotten."""

import json

import pytest

from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.errors import RefusedError
from onerater.pauses.restores import confirm_restore
from onerater.restore.forgotten.invoice_list import IssuedFile
from onerater.restore.forgotten.invoices import enter_invoices
from onerater.restore.stripe_usage import release_usage
from tests.books import Books
from tests.contracts.shorthand import change, first, phase, totals_until

CHEAPER = phase("2026-05-01", 'seat_price = "7.00"', 'usage.envelopes.price = "0.005"')
LATEST = first() + CHEAPER + phase("2026-07-01", "seats = 20")


@pytest.mark.parametrize("had_contract", [False, True])
def test_invoices_are_entered_only_under_the_latest_contract(books, create_database, had_contract):
    with create_database() as url:
        lost = Books(Engine.open(Settings(database_url=url), books.engine.clock))
        for each in books, lost:
            each.catalog()
            each.contract(first()) if had_contract else each.subscribe(seats=10)
            each.sweep("2026-04-10")
        lost.move_to("2026-04-20")
        lost.contract(LATEST)
        lost.sweep("2026-05-10")
        change(lost, seats=12, when="period_end")
        lost.use(1000, "2026-05-05")
        lost.sweep("2026-06-01")
        issued = [each.model_dump(mode="json") for each in lost.invoices()]
        lost.engine.close()
    file = IssuedFile(json.dumps(issued).encode())
    refused = enter_invoices(books.engine, file).refused
    assert "acme-team was entered or amended on 2026-04-20" in refused.reason
    with pytest.raises(RefusedError, match="contract made or amended"):
        books.sweep()

    books.contract(LATEST)
    assert enter_invoices(books.engine, file).refused is None
    books.use(1000, "2026-05-05")
    assert release_usage(books.engine).refused == {}
    confirm_restore(books.engine)
    with pytest.raises(RefusedError, match="billed up to 2026-06-01"):
        books.contract(LATEST.replace("0.005", "0.004"), correct=True)
    assert totals_until(books, "2026-07-01") == ["100.00", "70.00", "89.00", "140.00"]
