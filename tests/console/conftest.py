import pytest
from argon2 import PasswordHasher

from onerater.access import users
from tests.books import plan
from tests.console.visitor import Visitor
from tests.mail.parties import ADDRESS, apply_seller


@pytest.fixture(autouse=True)
def cheap_hashes(monkeypatch, request):
    if "real_hashes" not in request.fixturenames:
        monkeypatch.setattr(users, "_hasher", PasswordHasher(1, memory_cost=8, parallelism=1))


@pytest.fixture
def real_hashes():
    """Passwords are hashed at their full cost."""


@pytest.fixture
def console(engine):
    """Signed in as the operator `finance`."""
    return Visitor(engine).join()


@pytest.fixture
def billed(books):
    """INV-000001 is April's seats, 100.00; INV-000002 is May's and April's usage, 130.00."""
    apply_seller(books, plan(envelopes="0.01"))
    books.customer(email="billing@acme.example", **ADDRESS)
    books.subscribe(seats=10)
    books.sweep("2026-04-01")
    books.move_to("2026-04-30")
    books.use(1000, "2026-04-03")
    books.use(2000, "2026-04-10")
    books.sweep("2026-05-01")
    books.move_to("2026-05-10")
    return books


@pytest.fixture
def operator(billed):
    """Signed in after the clock has moved, as a session lasts only hours."""
    return Visitor(billed.engine).join()
