"""The journal against the model's figures, and the simulator's for what is Stripe's own affair."""

from collections import Counter, defaultdict

from tests.simulation.billed import PURCHASES, listed
from tests.simulation.catalogs import cents_of

_SALES = ("revenue", "deferred_revenue", "accrued_revenue", "prepaid_credit")
_FIGURES = dict.fromkeys(_SALES, ("sales", -1)) | {
    "tax": ("tax", -1),
    "receivables": ("receivables", 1),
    # To the customer, bank fees are money paid.
    "bank": ("cash", 1),
    "bank_fees": ("cash", 1),
}


def wrong_journal(world, charged, lines, written_off):
    """`charged` is what the model says that each key has come to, net of tax."""
    expected = defaultdict(Counter)
    for key, cents in charged.items():
        expected[_purse_of(world, key)].update(sales=cents, receivables=cents)
    # The simulator's totals stand in for these, with their coupons and prorations.
    for line in (line for line in lines if line.issuer == "stripe"):
        expected[_purse_of(world, line.key)].subtract(sales=line.cents, receivables=line.cents)
    for purse, figures in _in_stripe(world):
        expected[purse].update(figures)
    # Each document's tax is compared with the model's rates by `wrong_taxes`.
    for row in world.books.sql("SELECT * FROM invoices WHERE issuer = 'onerater'"):
        tax = cents_of(row.tax, row.currency)
        expected[row.customer, row.currency].update(tax=tax, receivables=tax)
    for purse, cents in world.model.cash.items():
        expected[purse].update(cash=cents, receivables=-cents)
    for purse, cents in written_off.items():
        expected[purse].subtract(receivables=cents)
    posted = _posted(world)
    for purse in sorted(expected.keys() | posted.keys()):
        for figure in ("sales", "tax", "cash", "receivables"):
            if (has := posted[purse][figure]) != (due := expected[purse][figure]):
                yield f"journal: {purse} has {has} cents of {figure}, and the model {due}"


def _purse_of(world, key):
    if key.item.startswith(PURCHASES):
        return key.subscription, key.item.split()[-1]
    return world.accounts[key.subscription].owes.purse


def _in_stripe(world):
    accounts = {a.stripe_customer: a for a in world.accounts.values() if a.stripe_customer}
    for id, account in accounts.items():
        balance = world.sim.request("GET", f"/v1/customers/{id}")["balance"]
        yield account.owes.purse, {"receivables": balance}
    invoices = {i["id"]: i for i in world.stripe_invoices() if i["status"] not in ("draft", "void")}
    documents = [(1, invoice) for invoice in invoices.values()] + [
        (-1, note)
        for note in listed(world, "/v1/credit_notes")
        if note["status"] != "void" and note["invoice"] in invoices
    ]
    for sign, each in documents:
        net, due = (
            each["total_excluding_tax"],
            each["status"] == "open" and each["amount_remaining"],
        )
        purse = accounts[each["customer"]].customer, each["currency"].upper()
        yield purse, {"sales": sign * net, "tax": sign * (each["total"] - net), "receivables": due}


def _posted(world):
    posted = defaultdict(Counter)
    for customer, currency, account, amount in world.books.sql(
        "SELECT customer, currency, account, sum(amount) FROM journal_postings"
        " WHERE customer IS NOT NULL AND account = ANY(%s) GROUP BY 1, 2, 3",
        [list(_FIGURES)],
    ):
        figure, sign = _FIGURES[account]
        posted[customer, currency][figure] += sign * cents_of(amount, currency)
    return posted
