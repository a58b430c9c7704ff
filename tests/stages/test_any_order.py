"""No order of arrival changes what a period comes to, and no credit is given twice."""

import random
from contextlib import suppress
from decimal import Decimal

import pytest

from onerater.errors import RefusedError
from tests.corrections.shorthand import assert_sound, correct, reissue, set_customer
from tests.receivables.desk import credit_note, pay
from tests.stages.shorthand import for_period, phase, sign, void

TERMS = (
    'discounts = [{ percent = "12.5", on = "usage" }, { amount = "7.00", on = "usage" }]\n'
    'minimum = { amount = "300.00" }\n'
    + phase("2026-04-16", 'usage.texts = { price = "0.333" }\ndiscounts = []')
    + phase("2026-05-01", 'clear = ["minimum"]')
)
EVENTS = [(101, "04-03", "envelopes"), (57, "04-10", "texts"), (90, "04-20", "envelopes")]
EVENTS += [(77, "04-22", "texts")]
# 158 less 12.5% and half of 7.00, and then 90 + 77 x 0.333.
OWED = {"usage": "273.64", "discount": "-23.25", "shortfall": "49.61"}


def arrive_in_any_order(books, rng, between=lambda: None):
    sign(books, TERMS, tax="19")
    steps = [("send", each) for each in EVENTS] + [("mistake", each) for each in EVENTS[:2]]
    rng.shuffle(steps)
    month = 5
    while steps:
        what, detail = steps.pop(0)
        if what in ("send", "mistake"):
            (value, day, meter), name = detail, f"{what}-{detail[1]}"
            sent = value if what == "send" and rng.random() < 0.5 else rng.randrange(400)
            books.use(sent, f"2026-{day}", meter, id=name)
            if what == "mistake" or sent != value:
                follow_up = ("void", name) if what == "mistake" else ("mend", (name, value))
                steps.insert(rng.randint(0, len(steps)), follow_up)
        elif what == "void":
            void(books, detail)
        else:
            correct(books, *detail)
        if not steps or rng.random() < 0.6:
            books.sweep(f"{2026 + (month - 1) // 12}-{(month - 1) % 12 + 1:02}-01")
            month += 1
            between()


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_arrival_comes_to_the_same(books, seed):
    arrive_in_any_order(books, random.Random(seed))
    assert for_period(books) == OWED
    assert books.billed() == 300
    assert_sound(books)


@pytest.mark.parametrize("seed", range(3))
def test_credits_reissues_and_changes_of_tax_between_them_keep_the_books_sound(books, seed):
    rng, credited = random.Random(seed), []

    def meddle():
        invoice = rng.choice([each for each in books.invoices() if each.kind == "invoice"])
        with suppress(RefusedError):
            match rng.randrange(5):
                case 0:
                    credited.append(credit_note(books, invoice.number))
                case 1:
                    line = {"position": rng.choice(invoice.lines).position, "amount": "20.00"}
                    credited.append(credit_note(books, invoice.number, lines=[line]))
                case 2:
                    percent = rng.choice(["7", "20"])
                    set_customer(books, tax_category="standard", tax_percent=percent)
                case 3:
                    reissue(books, invoice.number)
                case 4 if Decimal(invoice.amount_due):
                    pay(books, invoice.amount_due, invoice.number)
        assert books.billed() >= 0

    arrive_in_any_order(books, rng, meddle)
    assert for_period(books) == OWED
    by_hand = -sum(Decimal(note.subtotal) for note in credited)
    assert 300 - by_hand <= books.billed() <= 300
    assert_sound(books)
