import io
import json

import pytest

from onerater.errors import InvalidInputError
from onerater.imports.usage import import_usage
from tests.books import at, plan

HEADER = "id,customer,meter,time,value"


@pytest.fixture
def run(books):
    books.catalog(plan(envelopes="1", senders="1", calls="1"))
    books.customer(timezone="America/New_York")
    books.subscribe()
    books.move_to("2026-04-20")

    def run(*lines, **options):
        return import_usage(books.engine, io.BytesIO("\n".join(lines).encode()), **options)

    return run


def counts(report):
    return report.accepted, report.duplicate, report.parked, report.rejected_count


def test_csv_is_counted_like_the_api_with_line_numbers(run):
    lines = (
        HEADER,
        "1,acme,envelopes,2026-04-03T10:00:00Z,5",
        "",
        "1,acme,envelopes,2026-04-03T10:00:00Z,5",
        "1,acme,envelopes,2026-04-03T10:00:00Z,6",
        "2,nobody,envelopes,2026-04-03T10:00:00Z,5",
        "3,acme,envelopes,2026-04-03T10:00:00Z,NaN",
        "4,acme,envelopes,1775210400000,1",
        "5,acme,Calls,1775210400,",
    )
    report = run(*lines)
    assert counts(report) == (2, 1, 1, 3)
    assert [(row.line, row.id) for row in report.rejected] == [(5, "1"), (7, "3"), (8, "4")]
    assert "milliseconds" in report.rejected[2].reason
    assert counts(run(*lines)) == (0, 4, 0, 3)


def test_json_lines_are_recognised_and_read_exactly(books, run):
    event = '{"id": "1", "customer": "acme", "meter": "envelopes", "time": "2026-04-03", "value": '
    report = run("\ufeff" + event + "0.12345678901234567890123}\r", "", "{oops", "[1]")
    assert counts(report) == (1, 0, 0, 2)
    assert [row.line for row in report.rejected] == [3, 4]
    [(value, time)] = books.sql("SELECT value::text, time FROM events")
    assert (value, time) == ("0.12345678901234567890123", at("2026-04-03T04:00:00Z"))


def test_a_json_array_is_refused_with_the_way_to_convert_it(run):
    with pytest.raises(InvalidInputError, match="JSON Lines"):
        run(json.dumps([{"id": "1"}], indent=2))


def test_values_of_a_unique_meter_stay_text_and_settle_no_decimal_mark(books, run):
    rows = [f"{n};acme;senders;2026-04-03;{label}" for n, label in enumerate(["007", "7", "1,5"])]
    run(HEADER.replace(",", ";"), *rows)
    assert books.sql("SELECT label FROM events ORDER BY id") == [("007",), ("7",), ("1,5",)]
    with pytest.raises(InvalidInputError, match="ambiguous"):
        run(HEADER.replace(",", ";"), *rows, "9;acme;envelopes;2026-04-03;1.234")


def test_a_time_without_an_offset_is_in_the_customers_zone(books, run):
    run(HEADER, "1,acme,calls,13.04.2026,", "2,acme,calls,2026-04-13 10:00+02:00,")
    times = books.sql("SELECT time FROM events ORDER BY id")
    assert times == [(at("2026-04-13T04:00:00Z"),), (at("2026-04-13T08:00:00Z"),)]


def test_a_bare_date_sent_before_its_customer_exists_ends_up_in_their_zone(books, run):
    rows = [HEADER, "1,late,envelopes,2026-04-01,1", "2,late,envelopes,2026-05-01,20"]
    assert run(*rows).parked == 2
    assert run(*rows).duplicate == 2
    books.use(300, "2026-05-01T03:00+0000", customer="late")
    books.customer("late", timezone="America/New_York")
    books.subscribe("late-team", "late")
    assert counts(run(*rows)) == (0, 2, 0, 0)
    books.sweep("2026-06-02")
    assert books.amounts("usage", customer="late") == ["301.00", "20.00"]


def test_an_ambiguous_date_after_the_first_batch_stores_nothing(books, run):
    rows = [f"{n},acme,calls,2026-04-03T10:00:00Z," for n in range(10_001)]
    with pytest.raises(InvalidInputError, match="Line 10003"):
        run(HEADER, *rows, "x,acme,calls,03/04/2026,")
    assert books.sql("SELECT id FROM events") == []


def test_the_list_of_rejections_is_bounded_and_the_count_is_not(run):
    report = run(HEADER, *(f"{n},acme,envelopes,2026-04-03,-1" for n in range(1200)))
    assert (len(report.rejected), report.rejected_count) == (1000, 1200)


@pytest.mark.parametrize("as_json", [False, True])
def test_long_rows_make_smaller_batches(run, monkeypatch, as_json):
    monkeypatch.setattr("onerater.imports.reports._CHARACTERS_PER_BATCH", 1_000)
    rows = [(f"{n}", "acme", "senders", "2026-04-03T10:00:00Z", "x" * 500) for n in range(5)]
    lines = [HEADER, *map(",".join, rows)]
    if as_json:
        lines = [json.dumps(dict(zip(HEADER.split(","), row, strict=True))) for row in rows]
    done = []
    assert run(*lines, progress=lambda count, total: done.append(count)).accepted == 5
    assert done == [2, 4, 5]
