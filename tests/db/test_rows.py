from dataclasses import dataclass
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from onerater.core.db import rows

NUMBERED = "SELECT n AS id, n::text AS name FROM generate_series(1, %s::integer) n"


class AsTuple(NamedTuple):
    id: int
    name: str


@dataclass
class AsClass:
    id: int
    name: str
    note: str = "not a column"


class AsModel(BaseModel):
    name: str
    id: int


@pytest.fixture
def connection(engine):
    with engine.db.transaction() as connection:
        yield connection


@pytest.mark.parametrize("row", [AsTuple, AsClass, AsModel])
def test_rows_come_as_their_type(connection, row):
    first, second = row(id=1, name="1"), row(id=2, name="2")
    assert rows.fetch_all(connection, row, NUMBERED, [2]) == [first, second]
    assert type(rows.fetch_one(connection, row, NUMBERED, [1])) is row
    assert rows.find_one(connection, row, NUMBERED, [0]) is None
    pages = rows.stream_pages(connection, row, NUMBERED, [3], size=2)
    assert list(pages) == [[first, second], [row(id=3, name="3")]]


def test_columns_in_another_order_are_refused_even_without_rows(connection):
    with pytest.raises(TypeError, match="AsTuple has the fields"):
        rows.fetch_all(connection, AsTuple, "SELECT 'a' AS name, 1 AS id WHERE false")


def test_a_value_is_one_value(connection):
    assert rows.fetch_value(connection, int, "SELECT 7") == 7
    assert rows.find_value(connection, int, "SELECT 7 WHERE false") is None
    for query in ("SELECT 1, 2", "SELECT generate_series(1, 2)"):
        with pytest.raises(ValueError, match="too many values"):
            rows.fetch_value(connection, int, query)


def test_the_suite_notices_a_row_that_belies_its_type(connection):
    with pytest.raises(AssertionError, match=r"AsTuple\.name is None"):
        rows.fetch_all(connection, AsTuple, "SELECT 1 AS id, NULL::text AS name")
