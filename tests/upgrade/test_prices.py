"""What was agreed or begun under the first release's rules is priced by those rules."""

from tests.books import METERS, SELLER, plan
from tests.upgrade.current import upgraded
from tests.upgrade.released import running_release

CATALOG = (
    SELLER.format(tax="19")
    + METERS
    + plan("small", envelopes='model = "unit", price = "0.001", included = 50000')
    + plan("large", envelopes='model = "unit", price = "0.001", included = 1000000')
)


def subscribe(company, *names):
    company.send("PUT", "/catalog", content=CATALOG)
    for name in names:
        company.post("/customers", id=name, country="DE")
        company.post("/subscriptions", id=name, customer=name, plan="small")


def usage_billed(company, customer):
    """By the month that it was used in."""
    return {
        line["period_start"][:7]: line["amount"]
        for invoice in company.get(f"/invoices?customer={customer}")["items"]
        for line in invoice["lines"]
        if line["kind"] == "usage" and line["amount"] != "0.00"
    }


def upgrade_after_heavy_use(company, name, month):
    company.on(f"{month}-20")
    company.use(name, "before", f"{month}-10T12:00:00Z", 900_000)
    company.post(f"/subscriptions/{name}/change", plan="large")
    company.on(f"{month}-26")
    company.use(name, "after", f"{month}-25T12:00:00Z", 50_000)


def test_a_plan_change_reprices_only_a_period_that_began_before_migrating(tree, new_company):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        subscribe(company, "early", "late")
        company.sweep("2026-04-01T00:01:00Z")
    with upgraded(settings, company.sim, company.product.key) as company.product:
        upgrade_after_heavy_use(company, "early", "2026-04")
        company.sweep("2026-05-01T00:01:00Z")
        upgrade_after_heavy_use(company, "late", "2026-05")
        company.sweep("2026-06-01T00:01:00Z")

        assert usage_billed(company, "early") == {}
        assert usage_billed(company, "late") == {"2026-05": "850.00"}
        assert company.post("/audits")["violations"] == []


def test_a_stored_ramp_applies_whichever_step_was_entered_first(tree, new_company):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        subscribe(company, "acme")
        for start, price in {"2026-05-01": "0.02", "2026-04-01": "0.01"}.items():
            company.post(
                "/customers/acme/prices",
                plan="small",
                meter="envelopes",
                usage_price={"model": "unit", "price": price},
                effective_from=f"{start}T00:00:00Z",
            )
        company.sweep("2026-04-01T00:01:00Z")
    with upgraded(settings, company.sim, company.product.key) as company.product:
        for month, end in {"2026-04": "2026-05-01", "2026-05": "2026-06-01"}.items():
            company.on(f"{month}-11")
            company.use("acme", month, f"{month}-10T12:00:00Z", 1000)
            company.sweep(f"{end}T00:01:00Z")

        # The release dropped the plan's allowance from an agreed price.
        assert usage_billed(company, "acme") == {"2026-04": "10.00", "2026-05": "20.00"}
        assert company.post("/audits")["violations"] == []
