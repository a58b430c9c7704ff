import io
import os
import tracemalloc
from datetime import date
from decimal import Decimal

import pytest

from onerater.errors import InvalidInputError, TooLargeError
from onerater.spreadsheets import open_table, write_csv


def opened(content):
    data = content.encode() if isinstance(content, str) else content
    return open_table(io.BytesIO(data), required=["id", "seats"], optional=["billed_through"])


def rows(content):
    with opened(content) as table:
        return [(cells["id"], cells["seats"]) for _, cells in table]


@pytest.mark.parametrize(
    "content",
    [
        "id,seats\né,1\nb,2\n",
        "\ufeffid;seats\r\né;1\r\nb;2",
        "id\tseats\re\u0301\t1\rb\t2\r",
        "id,seats\né,1,\nb,2,\n",
        "sep=|\nid|seats\né|1\nb|2\n",
        ' ID , Seats \n "é", 1\n  \n,\nb ,2\n,,\n',
        'Export of "all, some\nid,7\n\nseats,id,,\n1,é,,\n2,b\n',
        "id,seats,Billed Through\né,1\n\ufeffID,Seats,billed_through\nb,2,\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert rows(content) == [("é", "1"), ("b", "2")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,1\n", "No header.*id, seats"),
        ("id,sets\n", "missing the column 'seats'.*'sets'"),
        ("id,seats,ID\n", "'id' twice"),
        ("id,seats,billed_thru\n", "'billed_thru'.*'billed_through'"),
        ("id,seats\na,1\nb,1,5\n", "Line 3 has too many cells"),
        ("id,seats,billed_through\na,1,\nb,1,500,\n", "Line 3 has too many cells"),
        ("id,seats,\nb,1,5\n", "Line 2 has too many cells"),
        ("id,,seats\nb,1,5\n", "Line 2 has too many cells"),
        ('id,seats\na,1\n"b,2\nc,3\n', "Line 3: a quote"),
        ('id,seats\n"a,1\n"b,2\n', "Line 2: a quote"),
        ("id,seats\na,1\nseats,id\n2,b\n", "Line 3 is a second header"),
        ("id,seats\na\0,1\n", "Line 2 contains a NUL"),
        ("id,seats\né,1\n".encode("cp1252"), "CSV UTF-8"),
        ("id,seats\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(content, message):
    with pytest.raises(InvalidInputError, match=message):
        rows(content)


def test_an_endless_line_is_refused():
    with pytest.raises(TooLargeError, match="Line 2"):
        rows("id,seats\n" + "a," * 60_000)


def test_rows_carry_their_line_in_the_file_and_unknown_columns_are_reported():
    with opened('Title\n\nid,seats,Notes\na,1,"two\nlines"\n\nb,2,\n') as table:
        assert table.unknown_columns == ("Notes",)
        assert [row.line for row in table] == [4, 7]
        assert next(iter(table)).cells == {"id": "a", "seats": "1", "billed_through": ""}


def test_the_last_row_settles_the_first_without_disturbing_the_stream():
    content = "id;seats;billed_through\n" + "a;1.234;1/2/2026\n" * 3000 + "b;0,5;1/31/2026\n"
    with opened(content) as table:
        days, seats = table.dates("billed_through"), table.numbers("seats")
        read = [
            (seats.read(cells["seats"], line), days.read(cells["billed_through"], line))
            for line, cells in table
        ]
    assert read == [(1234, date(2026, 1, 2))] * 3000 + [(Decimal("0.5"), date(2026, 1, 31))]


def test_three_decimals_are_a_fraction_only_in_plain_csv():
    with opened("id,seats\na,1.234\n") as table:
        assert table.numbers("seats").read("1.234", 2) == Decimal("1.234")
    with opened("id;seats\na;1.234\n") as table, pytest.raises(InvalidInputError, match="ambig"):
        table.numbers("seats").read("1.234", 2)


def test_a_pipe_can_be_read():
    reading, writing = os.pipe()
    os.write(writing, b"id\na\n")
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe, open_table(pipe, ["id"]) as table:
        assert list(table) == [(2, {"id": "a"})]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidInputError, match=r"no\.csv"), open_table(tmp_path / "no.csv", []):
        pass


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = tmp_path / "long.csv"
    path.write_text("id,seats\n" + f"{'a' * 200},1\n" * 20_000)
    tracemalloc.start()
    try:
        with open_table(path, ["id", "seats"]) as table:
            assert sum(1 for _ in table) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_exported_text_stays_text_and_numbers_stay_numbers():
    file = io.StringIO()
    values = ["=1+1", " @x", "-1+2", "-15.00", Decimal("-1E+2"), -3, None, date(2026, 1, 2), "a,b"]
    write_csv(file, ["+name"], [values])
    assert file.getvalue() == "'+name\r\n'=1+1,' @x,'-1+2,-15.00,-100,-3,,2026-01-02,\"a,b\"\r\n"


def test_quotes_cannot_make_one_row_of_a_whole_file():
    with pytest.raises(InvalidInputError, match="Line 3: a quote"):
        rows("id,seats\na,1\nb," + '"x\n",' * 300_000)
