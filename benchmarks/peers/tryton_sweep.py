"""Tryton's billing run, in process and in one transaction: seats and three metered lines.

The invoices stay drafts, without numbers. Usage is one row a meter. No tax, PDF or mail.
"""

import os
import subprocess
import sys
import time
from datetime import date
from decimal import Decimal
from pathlib import Path
from statistics import median

from psycopg.conninfo import conninfo_to_dict

SUBSCRIPTIONS = 500
YEAR = date.today().year - 1  # noqa: DTZ011 - Tryton works in naive dates
MONTHS = [date(YEAR, month, 1) for month in range(1, 5)]

USE = """
    INSERT INTO sale_subscription_line_consumption (line, quantity, date, create_date, create_uid)
    SELECT id, 10, %s, now(), 0 FROM sale_subscription_line WHERE consumption_recurrence IS NULL
"""


def set_up(url):
    """Returns the database's name, the company and its revenue account."""
    address = conninfo_to_dict(url)
    name, password = address["dbname"], Path(sys.prefix, "admin-password")
    password.write_text(os.urandom(12).hex())
    os.environ.update(PGHOST=address["host"], PGUSER=address["user"], PGPORT=address["port"])
    os.environ.update(TRYTOND_DATABASE__URI="postgresql:///", TRYTONPASSFILE=str(password))
    activate = "-u sale_subscription --activate-dependencies --email admin@example.com"
    subprocess.run([f"{sys.prefix}/bin/trytond-admin", "-d", name, *activate.split()], check=True)
    from proteus import config

    config.set_trytond(f"postgresql:///{name}")
    from trytond.modules.account.tests.tools import create_chart, get_accounts
    from trytond.modules.company.tests.tools import create_company, get_company
    from trytond.pool import Pool

    # Importing those helpers switched on slower checks that are meant for tests.
    Pool.test = False
    create_company()
    create_chart()
    return name, get_company().id, get_accounts()["revenue"].id


def subscribe(model, revenue):
    def create(kind, **fields):
        return model(kind).create([fields])[0].id

    rules = [("create", [{"freq": "monthly", "interval": 1}])]
    monthly = create("sale.subscription.recurrence.rule.set", name="Monthly", rules=rules)
    category = create("product.category", name="Sales", accounting=True, account_revenue=revenue)
    [unit] = model("product.uom").search([("name", "=", "Unit")])
    lines = []
    for name in ("seats", "envelopes", "mailboxes", "gigabytes"):
        kind = {"type": "service", "default_uom": unit.id, "account_category": category}
        product = create("product.product", template=create("product.template", name=name, **kind))
        line = {"unit": unit.id, "start_date": MONTHS[0], "unit_price": Decimal("0.10")}
        lines.append({**line, "service": create("sale.subscription.service", product=product)})
    lines[0].update(quantity=5, unit_price=Decimal(10), consumption_recurrence=monthly)
    parties = model("party.party").create(
        [{"name": f"C{n}", "addresses": [("create", [{}])]} for n in range(SUBSCRIPTIONS)]
    )
    terms = {
        "start_date": MONTHS[0],
        "invoice_start_date": MONTHS[1],
        "invoice_recurrence": monthly,
    }
    terms["lines"] = [("create", lines)]
    subscriptions = model("sale.subscription").create(
        [{"party": p.id, "invoice_address": p.addresses[0].id, **terms} for p in parties]
    )
    model("sale.subscription").quote(subscriptions)
    model("sale.subscription").run(subscriptions)


def bill(model, start, end):
    model("sale.subscription.line").generate_consumption(date=start.replace(day=28))
    model("sale.subscription").generate_invoice(date=end)


def main():
    name, company, revenue = set_up(sys.argv[1])
    import psycopg
    from trytond.backend import Database
    from trytond.pool import Pool
    from trytond.transaction import Transaction, TransactionError

    def in_transaction(work, *arguments):
        options = {"context": {"company": company, "_skip_warnings": True}}
        # As in Tryton's own scheduler, work that asks for a lock is started again with it.
        for _ in range(10):
            try:
                with Transaction().start(name, 0, **options):
                    return work(Pool(name).get, *arguments)
            except TransactionError as error:
                error.fix(options)
        raise SystemExit("Tryton kept asking for locks.")

    in_transaction(subscribe, revenue)
    rates, connection = [], psycopg.connect(sys.argv[1], autocommit=True)
    for index, start in enumerate(MONTHS[:-1]):
        connection.execute(USE, [start])
        connection.execute("ANALYZE")
        started_at = time.perf_counter()
        in_transaction(bill, start, MONTHS[index + 1])
        rates.append(SUBSCRIPTIONS / (time.perf_counter() - started_at))
    totals = "SELECT sum(quantity::numeric * unit_price) FROM account_invoice_line GROUP BY invoice"
    assert connection.execute(totals).fetchall() == [(53,)] * SUBSCRIPTIONS * len(rates)
    Database(name).close()
    print(median(rates))


if __name__ == "__main__":
    main()
