"""Commands on books that are wide, far behind or often changed."""

from datetime import UTC, datetime, timedelta

from onerater.usage.ingest import record_events
from tests.books import plan
from tests.memory.peaks import assert_ends_within_limit, measured

pytestmark = measured


def meters(count):
    names = [f"meter{number}" for number in range(count)]
    return names, "[meters]\n" + "".join(f'{n} = {{ aggregation = "latest" }}\n' for n in names)


def test_a_sweep_of_many_meters_a_year_behind(books, spawn):
    (names, table), subscriptions = meters(300), 100
    start = datetime.now(UTC).replace(microsecond=0) - timedelta(days=370)
    books.move_to(start)
    books.catalog(plan(**dict.fromkeys(names, "0.01")), meters=table)
    for number in range(subscriptions):
        books.subscribe(f"s{number}", f"c{number}", start=start.isoformat())
        # A reading stands until the next, so each is billed in every month.
        reading = {"customer": f"c{number}", "time": start.isoformat(), "value": 100}
        record_events(books.engine, [reading | {"id": name, "meter": name} for name in names])
    assert_ends_within_limit(spawn("sweep"), "sweep of 300 meters, a year behind")
    assert books.sql("SELECT count(*) FROM measurements") == [(12 * 300 * subscriptions,)]


def test_ten_dozen_versions_of_a_full_catalog(books, spawn):
    names, table = meters(20)
    plans = [plan(f"p{number}", **dict.fromkeys(names, "777")) for number in range(900)]
    assert sum(map(len, plans)) > 950_000
    books.catalog(*plans, meters=table)
    books.subscribe(plan="p0")
    books.sql(
        "INSERT INTO catalogs (version, effective_from, content)"
        " SELECT n, effective_from + n * interval '1 day',"
        " replace(content::text, '\"777\"', format('\"%s\"', n))::jsonb"
        " FROM catalogs, generate_series(2, 120) n"
    )
    assert books.sql("SELECT count(DISTINCT md5(content::text)) FROM catalogs") == [(120,)]
    assert_ends_within_limit(spawn("sweep"), "sweep on 120 catalogs of 1 MB")
