"""A company with something on every page: both raters, arrears, a statement and findings."""

import random
from datetime import timedelta

from onerater.bank.importing import import_statement
from onerater.changes.holds import hold_subscription
from onerater.moves.cards import start_card_collection
from onerater.usage.ingest import record_events
from tests.bank.readers.files import booking, camt, statement, transaction
from tests.books import at, plan
from tests.mail.parties import apply_seller

TIERS = (
    'model = "graduated", included = 1000, tiers = [{ up_to = 5000, price = "0.02" },'
    ' { up_to = 20000, price = "0.012" }, { price = "0.008", flat = "10.00" }]'
)
METERS = """
[meters]
envelopes = { aggregation = "sum", name = "Envelopes", unit = "envelopes" }
gigabytes = { aggregation = "average", name = "Storage", unit = "GB" }
"""
BY_TRANSFER = {
    "acme": ("Acme Logistics GmbH", 42),
    "harbour": ("Harbour Freight Lines", 18),
    "kestrel": ("Kestrel Insurance AG", 120),
    "lumen": ("Lumen Optics", 25),
}
BY_CARD = {"orchard": ("Orchard Software", 60), "tern": ("Tern Travel", 35)}


def fill(books):
    """From 1 April to 20 June 2026. `lumen` moves to card from June."""
    team = plan(more='name = "Team"', envelopes=TIERS, gigabytes="0.25")
    apply_seller(books, team, meters=METERS, tax_percent="19")
    for name, (company, seats) in (BY_TRANSFER | BY_CARD).items():
        address = {"street": "1 Market Street", "city": "Hamburg", "postcode": "20095"}
        books.customer(name, name=company, email=f"billing@{name}.example", country="DE", **address)
        if name in BY_CARD:
            books.subscribe_in_stripe(f"{name}-team", name, seats=seats)
        else:
            books.subscribe(f"{name}-team", name, seats=seats)
    books.sweep()
    for first, end in (("04-01", "05-01"), ("05-01", "06-01"), ("06-01", "06-20")):
        books.move_to(at(f"2026-{end}") - timedelta(hours=1))
        use_daily(books, at(f"2026-{first}"), at(f"2026-{end}"))
        if first == "05-01":
            start_card_collection(books.engine, "lumen-team")
            complete_checkout(books)
        books.sweep(f"2026-{end}")
        books.work(at(f"2026-{end}") + timedelta(hours=2))
    books.use(340, "2026-06-12", customer="meridian")
    hold_subscription(books.engine, "harbour-team", "New contract is being signed")
    ours = books.invoices(issuer="onerater")
    transfers = [(i.customer_name, i.number, i.total) for i in ours[:5]]
    transfers += [(ours[5].customer_name.upper(), "Mail service May", ours[5].total)]
    transfers += [("Stripe Payments Europe", "Payout", "1840.12")]
    import_statement(books.engine, statement_of(transfers))


def complete_checkout(books):
    [(session,)] = books.sql("SELECT id FROM card_collections WHERE state = 'open'")
    books.sim.complete_checkout(session)
    books.work()


def use_daily(books, start, end):
    chance, events = random.Random(start.month), []
    for name, (_, seats) in (BY_TRANSFER | BY_CARD).items():
        readings = [(start, "gigabytes", seats * 3)]
        for day in (start + timedelta(days=n, hours=9) for n in range((end - start).days)):
            busy = chance.randint(12, 22) if day.weekday() < 5 else chance.randint(2, 5)
            readings.append((day, "envelopes", seats * busy))
        events += [
            {"id": f"{meter}-{time:%m%d}", "customer": name, "meter": meter}
            | {"time": time.isoformat(), "value": value}
            for time, meter, value in readings
        ]
    record_events(books.engine, events)


def statement_of(transfers):
    bookings = (
        booking(amount, transaction(payer, text), reference=f"R{n}")
        for n, (payer, text, amount) in enumerate(transfers)
    )
    return camt(statement(*bookings))
