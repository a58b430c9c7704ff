"""The catalog's chart of accounts."""

import re
from typing import get_args

import pytest

from onerater.catalog.accounts import Account
from onerater.catalog.books import Preset
from onerater.errors import InvalidInputError
from onerater.exports.presets import preset_rules
from onerater.repricing.catalog.versions import current_catalog
from tests.docs.pages import DOCS, blocks
from tests.exports.shorthand import bill_april, by_account, chart

RULES = """
[books.accounts]
revenue = [
    { product = "meter:envelopes", account = "Usage" },
    { product = "plan:*", tax_category = "standard", tax_percent = "19.0", account = "Seats" },
    { place = "eu", account = "EU" },
    { country = "us", account = "US" },
]
"""


def test_revenue_goes_by_product_and_by_tax_treatment(books):
    found = by_account(bill_april(books, RULES))
    revenue = {code: found.get(code) for code in ("Usage", "Seats", "EU", "US", "revenue")}
    assert revenue == {"Usage": -15, "Seats": -50, "EU": -150, "US": -800, "revenue": None}


def test_a_change_of_the_chart_is_a_new_version_and_the_same_chart_is_none(books):
    chart(books)
    assert [each.key for each in chart(books, RULES).differences] == ["books.accounts.revenue"]
    assert not chart(books, RULES).applied
    assert len(current_catalog(books.engine).books.accounts["revenue"]) == 4


def test_a_product_that_has_left_the_catalog_keeps_its_account(books):
    chart(books)
    books.catalog('[books.accounts]\nrevenue = { product = "plan:team", account = 1 }')


def test_each_mistake_is_named_by_its_key(books):
    for line, message in {
        "accounts.revenu = 1": "books.accounts: unknown key 'revenu'; did you mean revenue?",
        'accounts.bank = "=1+1"': "books.accounts.bank[1].account = '=1+1': write an account's",
        "accounts.bank = true": "books.accounts.bank[1].account = True: put the text in quotes",
        'accounts.revenue = { product = "plan:taem", account = 1 }': (
            "books.accounts.revenue[1].product: there is no 'plan:taem'; did you mean plan:team?"
        ),
        'accounts.revenue = [{ account = 1 }, { place = "eu", account = 2 }]': (
            "accounts.revenue[2]: an earlier rule takes all its rows"
        ),
        'accounts.bank = { country = "DE", account = 1 }': "accounts.bank[1]: only revenue,",
        'accounts.tax = { product = "other", account = 1 }': "accounts.tax[1].product: tax is",
        "accounts.tax = { tax_key = 3, account = 1 }": "accounts.tax[1].tax_key: only revenue",
        'chart = "skr03"\naccounts.bank = 12000': "accounts.bank[1].account: DATEV takes a number",
        'chart = "skr99"': "books.chart = 'skr99'",
        "datev.adviser = 12": "books.datev.adviser = 12",
        "datev.collective_debtor = 1400": "collective_debtor must be 10000 to 69999",
    }.items():
        with pytest.raises(InvalidInputError) as refusal:
            chart(books, f"[books]\n{line}")
        assert message in str(refusal.value)


def test_the_manual_has_a_chart_that_works_and_the_presets_as_they_are(books):
    found = by_account(bill_april(books, blocks("books.md", "toml")[0]))
    assert (found["1220"], found["8401"], found["8400"]) == (1119, -15, -50)
    manual = (DOCS / "books.md").read_text()
    for name in get_args(Account):
        codes = [preset_rules(preset, name, 4)[-1].account for preset in get_args(Preset)]
        assert re.search(rf"^\| `{name}` \|.*\| {' . '.join(codes)} \|$", manual, re.MULTILINE)
