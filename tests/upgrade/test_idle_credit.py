"""The first release put unused time into credit, and left its invoice due in full."""

import pytest

from tests.books import METERS, SELLER, plan
from tests.upgrade.current import upgraded
from tests.upgrade.released import running_release


def standing(company):
    [balance] = company.get("/customers/acme/balances")
    return company.get("/invoices/INV-000001")["amount_due"], balance["credit"]


@pytest.mark.parametrize(
    ("paid", "before", "after"),
    [
        (None, ("357.00", "238.00"), ("119.00", "0.00")),
        (300, ("57.00", "238.00"), ("0.00", "181.00")),
    ],
)
def test_the_first_sweep_applies_it_once(tree, new_company, paid, before, after):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        key = company.product.key
        company.on("2026-04-01")
        company.send("PUT", "/catalog", content=SELLER.format(tax="19") + METERS + plan())
        company.post("/customers", id="acme", country="DE")
        company.post("/subscriptions", id="acme", customer="acme", plan="team", seats=30)
        company.sweep("2026-04-11")
        if paid:
            company.product.command("payments", "record", str(paid), "INV-000001")
        company.post("/subscriptions/acme/cancel", when="now", credit_unused=True)
        company.sweep("2026-04-12")
        assert standing(company) == before
    with upgraded(settings, company.sim, key) as company.product:
        company.sweep("2026-04-13")
        assert standing(company) == after
        if not paid:
            # Credit from elsewhere is not taken for the same credit note.
            company.product.command(
                "payments", "record", "5", "--customer", "acme", "--currency", "EUR"
            )
            company.sweep("2026-04-14")
            assert standing(company) == ("119.00", "5.00")
        assert company.post("/audits")["violations"] == []
