"""The reports of the books in the console, by command and over HTTP."""

import csv
import io
from decimal import Decimal

import pytest

from onerater.console.charts import stacks
from tests.frames import run_command
from tests.receivables.desk import invoice


@pytest.fixture
def billed(billed):
    billed.customer("fr", name="=1+1", country="FR", vat_id="FR40303265045")
    invoice(billed, "77", customer="fr")
    return billed


def test_each_interface_gives_the_same_rows(billed, operator, api):
    def rows(text):
        return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))

    def run(*words):
        return run_command(billed.engine.settings, billed.engine.clock, "reports", *words)

    days = {"first_day": "2026-04-01", "last_day": "2026-05-31"}
    options = ["--from", "2026-04-01", "--to", "2026-05-31"]
    for name, view, field, values, charts in [
        ("revenue", "Revenue", "amount", ["30.00", "100.00", "77.00", "100.00"], 1),
        ("deferred-revenue", "Deferred revenue", "released", ["200.00"], 0),
        ("mrr", "MRR", "closing", ["100.00", "100.00"], 2),
        ("eu-sales", "EU sales", "name", ["'=1+1"], 0),
        ("statement", None, "balance", ["0.00", "100.00", "230.00"], 0),
    ]:
        whose = [] if view else ["acme"]
        shown = operator.open(
            "/reports" if view else "/customer/statement", view=view, id="acme", **days
        )
        exported = rows(operator.http.get(shown.link("Export CSV")).text)
        query = days | ({} if view else {"customer": "acme"})
        assert [row[field] for row in exported] == values
        assert (
            rows(api.get(f"/v1/reports/{name}", params=query | {"format": "csv"}).text) == exported
        )
        assert rows(run(name, *whose, *options, "--csv").out) == exported
        assert (
            run(name, *whose, *options, "--json").json
            == api.get(f"/v1/reports/{name}", params=query).json()
        )
        assert values[-1].lstrip("'") in shown.text
        assert "All EUR" in run(name, *whose, *options).out
        assert len(shown.tree.xpath("//main//svg[@role = 'img'][@aria-label]")) == charts


def test_revenue_is_summed_by_product_and_month(billed, operator):
    page = operator.open("/reports", view="Revenue", first_day="2026-04-01", last_day="2026-05-31")
    rows = [[cell.text_content() for cell in row] for row in page.tree.xpath("//main//tr")]
    assert rows[:2] == [
        ["Product", "Apr 2026", "May 2026", "Total"],
        ["Plan team", "€100.00", "€100.00", "€200.00"],
    ]
    assert rows[-1] == ["Total", "€130.00", "€177.00", "€307.00"]


def test_a_statement_is_on_the_customers_page_and_is_a_pdf(billed, operator, api, tmp_path):
    page = operator.open("/customer", id="acme")
    assert "Balance on 10 May 2026€230.00" in page.text
    link = operator.follow(page.link("All, and as a PDF")).link("PDF")
    saving = ["reports", "statement", "acme", "--pdf", str(file := tmp_path / "statement.pdf")]
    run_command(billed.engine.settings, billed.engine.clock, *saving)
    over_http = api.get("/v1/reports/statement?customer=acme&format=pdf")
    pdfs = [operator.http.get(link).content, file.read_bytes(), over_http.content]
    assert [pdf[:5] for pdf in pdfs] == [b"%PDF-"] * 3


def test_stacked_bars_rise_and_hang_from_zero():
    plot = stacks([[Decimal(30), Decimal(-10), Decimal(0), Decimal(6)]])
    assert plot.rules == [(40, "0.00%"), (20, "33.33%"), (0, "66.67%"), (-20, "100.00%")]
    assert [part[2:] for part in plot.bars[0][1]] == [
        ("16.67%", "50.00%"),
        ("66.67%", "16.67%"),
        ("6.67%", "10.00%"),
    ]
