import json
from collections import Counter
from decimal import Decimal

import pytest

from onerater.bank.readers import CsvMapping, find_repeats, preview_csv, read_statements
from tests.bank.readers.files import appearances


@pytest.fixture
def folder(samples):
    return samples / "statements"


def expectations(folder, prefix):
    expected = json.loads((folder / "expected.json").read_text())
    found = {name: each for name, each in expected.items() if name.startswith(prefix)}
    assert found
    return found.items()


def entries_of(statements):
    return [entry for statement in statements for entry in statement.entries]


def check_totals(name, statements, expected):
    entries = entries_of(statements)
    totals = Counter()
    for entry in entries:
        totals[entry.currency, "credits" if entry.amount > 0 else "debits"] += abs(entry.amount)
    assert totals == Counter(
        {
            (currency, side): Decimal(total)
            for currency, sides in expected["totals"].items()
            for side, total in sides.items()
        }
    ), name
    assert len({entry.identity for entry in entries}) == expected["booked_entries"], name
    assert sum(entry.amount > 0 for entry in entries) == expected["credit_entries"], name
    assert sum(entry.is_reversal for entry in entries) == expected.get("reversals", 0), name
    assert sum(each.not_booked for each in statements) == expected.get("pending_entries", 0), name
    if expected["balance_check"] == "ok":
        assert {each.unexplained for each in statements} == {0}, name


@pytest.mark.parametrize("prefix", ["camt", "mt940"])
def test_real_statements_give_their_totals_and_balances(folder, prefix):
    for name, expected in expectations(folder, prefix):
        statements = read_statements((folder / name).read_bytes())
        check_totals(name, statements, expected)
        for statement, wanted in zip(statements, expected["statements"], strict=True):
            assert statement.account == wanted["account"], name
            assert statement.currency == wanted["currency"], name
            for figure in ("opening", "closing", "unexplained"):
                assert getattr(statement, figure) == (wanted[figure] and Decimal(wanted[figure]))
        if prefix == "camt":
            payments = {
                each.identity for entry in entries_of(statements) for each in entry.payments
            }
            # This batch's details do not add up to it, so it stays whole.
            rows = 1 if name == "camt054_08_batch.xml" else expected["rows_if_batches_split"]
            assert len(payments) == rows, name


def test_real_csv_gives_its_totals_with_the_suggested_mapping(folder):
    for name, expected in expectations(folder, "csv"):
        data = (folder / name).read_bytes()
        given = {"account": "main", "currency": next(iter(expected["totals"]))}
        mapping = CsvMapping(**preview_csv(data).suggested | given)
        check_totals(name, read_statements(data, mapping), expected)


def test_a_real_notification_adds_nothing_to_its_statement(folder):
    statement, notification = (
        entries_of(read_statements((folder / f"camt05{kind}_04_postfinance.xml").read_bytes()))
        for kind in "34"
    )
    assert {entry.identity for entry in notification} < {entry.identity for entry in statement}
    both = (appearances((folder / f"camt05{k}_04_postfinance.xml").read_bytes()) for k in "34")
    assert len(find_repeats(*map(list, both)).known) == 4
