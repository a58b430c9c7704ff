"""Each customer has one number, which nobody else has."""

import io
from functools import partial

import psycopg
import pytest

from onerater.errors import RefusedError
from onerater.imports.subscriptions import import_subscriptions
from onerater.previews.confirming import preview
from onerater.subscriptions.customer_details import Customer
from onerater.subscriptions.customers import create_customer, update_customer
from tests.console.visitor import Visitor
from tests.exports.shorthand import chart, close


def numbers(books):
    return dict(books.sql("SELECT id, debtor_number FROM customers"))


def test_they_are_assigned_in_turn_around_those_given(books):
    books.customer("a")
    books.customer("a")
    books.customer("b", debtor_number=10003)
    books.customer("c")
    books.customer("d")
    update_customer(books.engine, "a", {"name": "A", "debtor_number": None})
    assert numbers(books) == {"a": 10001, "b": 10003, "c": 10002, "d": 10004}


def test_no_two_customers_share_one_not_even_one_that_closed_days_keep(books):
    chart(books)
    books.customer("a")
    books.customer("b")
    with pytest.raises(RefusedError, match="10001 belongs to customer 'a'"):
        create_customer(books.engine, Customer(id="c", debtor_number=10001))
    with pytest.raises(RefusedError, match="took that debtor_number meanwhile"):
        books.customer("c", debtor_number=10001)
    close(books, "2026-03-31")
    update_customer(books.engine, "a", {"debtor_number": 20000})
    with pytest.raises(RefusedError, match="10001 belongs to customer 'a'"):
        update_customer(books.engine, "b", {"debtor_number": 10001})
    assert update_customer(books.engine, "a", {"debtor_number": 10001}).debtor_number == 10001
    with pytest.raises(psycopg.IntegrityError, match="closed days keep their debtor numbers"):
        books.sql("DELETE FROM earlier_debtor_numbers")


def test_an_import_gives_them_and_its_preview_uses_none_up(books):
    chart(books)
    books.customer()
    given = {"a": "", "b": "10002", "c": "10002", "d": "10001", "e": "many", "f": "9" * 30}
    lines = [f"{id},{id},team,1,2026-04-01,{number}" for id, number in given.items()]
    text = "\n".join(["id,customer,plan,seats,start,debtor_number", *lines]).encode()
    tried = preview(books.engine, partial(import_subscriptions, source=io.BytesIO(text))).result
    report = import_subscriptions(books.engine, io.BytesIO(text))
    assert tried.rejected == report.rejected
    causes = ("belongs to customer 'b'", "belongs to customer 'acme'", "'many'", "debtor_number")
    for cause, row in zip(causes, report.rejected, strict=True):
        assert cause in row.reason
    assert numbers(books) == {"acme": 10001, "a": 10003, "b": 10002}


def test_by_command_api_and_console(books, cli, api):
    chart(books)
    assert cli("customers", "create", "a", "--debtor-number", 12, "--json").json["debtor_number"]
    assert api.post("/v1/customers", json={"id": "b"}).json()["debtor_number"] == 10001
    assert api.patch("/v1/customers/b", json={"debtor_number": 12}).status_code == 409
    assert api.patch("/v1/customers/b", json={"debtor_number": 0}).status_code == 422
    visitor = Visitor(books.engine).join()
    shown = visitor.press(visitor.open("/customer/edit", id="b"), "Save", debtor_number="13")
    assert "Debtor number13" in shown.text
    assert numbers(books) == {"a": 12, "b": 13}
