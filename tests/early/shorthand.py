"""A contract in April 2026, and its usage invoiced early."""

from onerater.early.invoicing import invoice_usage

TIERS = 'model = "graduated", included = 100, '
TIERS += 'tiers = [{up_to = 500, price = "0.013"}, {price = "0.007"}]'


def agree(books, terms="", top=""):
    books.move_to("2026-04-01")
    books.contract(f'{top}\n[[phases]]\nstart = 2026-04-01\nplan = "team"\nseats = 1\n{terms}')
    books.sweep()


def early(books, time=None):
    if time:
        books.move_to(time)
    return invoice_usage(books.engine, "acme-team")


def amounts(lines):
    return [line.amount for line in lines]
