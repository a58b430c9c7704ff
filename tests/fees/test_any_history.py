"""Whatever is changed and whenever it is swept, fees come to what plain arithmetic says."""

import random
from datetime import timedelta
from decimal import Decimal

import pytest

from onerater.receivables.credit_notes import NewCreditNote, issue_credit_note, left_to_give_back
from tests.books import at
from tests.corrections.shorthand import assert_sound, cancel
from tests.fees.shorthand import agree, change, subscribed

APRIL = at("2026-04-01")
HALF_A_CENT = Decimal("0.005")


def monthly(seats, sso, packs, percent=0, is_paused=False):
    fees = 60 + 10 * seats + 150 * sso + 30 * min(packs, 2) + 12 * max(packs - 2, 0)
    return Decimal(0) if is_paused else Decimal(fees * (100 - percent)) / 100


def live(books, chance, discount, after_each=lambda: None):
    """Changes something on some days of April, ends it, and returns what each day cost."""
    held = {"seats": 10, "sso": 0, "packs": 0}
    days = []
    for day in range(chance.randint(15, 29)):
        time = APRIL + timedelta(days=day)
        books.move_to(time)
        match chance.randrange(8) if day else None:
            case 0:
                held["seats"] = chance.choice([0, 3, 17])
                change(books, time, seats=held["seats"])
            case 1 | 2:
                name = chance.choice(["sso", "packs"])
                held[name] = chance.randrange(4)
                change(books, time, addons={name: held[name]})
            case 3:
                held |= {"is_paused": chance.random() < 0.3, "percent": chance.choice([0, 15, 100])}
                agree(books, time, is_paused=held["is_paused"], **discount(held["percent"]))
            case 4 if not books.sql("SELECT id FROM subscriptions WHERE fees_in_arrears"):
                change(books, time, seats=held["seats"], invoice_now=True)
                after_each()
        days.append(monthly(**held) / 30)
    cancel(books, APRIL + timedelta(days=len(days)))
    return days


@pytest.mark.parametrize("seed", range(9))
def test_percentages_come_to_the_sum_of_each_days_cost(books, seed):
    how = [{}, {"fees_in_arrears": True}, {"billed_through": "2026-05-01"}][seed % 3]
    subscribed(books, tax="19", **how)
    days = live(books, random.Random(seed), lambda percent: {"discounts": [{"percent": percent}]})

    elsewhere = 160 if "billed_through" in how else 0
    assert abs(books.billed() + elsewhere - sum(days)) <= HALF_A_CENT * len(books.lines())
    assert_sound(books)


@pytest.mark.parametrize("seed", range(8))
def test_with_credit_notes_no_more_is_given_back_than_was_charged(books, seed):
    chance, key = random.Random(seed), ["percent", "amount"][seed % 2]
    subscribed(books, tax="19", agreed={"discounts": [{key: "40"}]})

    def credit():
        number = chance.choice([x for x in books.invoices() if x.kind == "invoice"]).number
        left = Decimal(left_to_give_back(books.engine, number)["left to give back"].split()[0])
        if amount := round(left * chance.choice([0, 1, 2]) / 2, 2):
            issue_credit_note(books.engine, number, NewCreditNote(amount=amount))
        assert books.billed() >= 0

    live(books, chance, lambda number: {"discounts": [{key: number}]}, credit)

    assert books.billed() >= 0
    assert_sound(books)
