"""What else users call, small and large, on the large books. Commands include their start-up."""

import subprocess
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import httpx

from benchmarks.harness.events import random_events
from benchmarks.harness.large_books import EVENTS_ON_A_LARGE_LINE, LargeBooks, large_books
from benchmarks.harness.processes import SECONDS_MAX
from benchmarks.harness.results import Figure, check, timed
from benchmarks.harness.stage import Stage
from onerater.client import Client

_SMALL = 10
_LARGE = {"subscriptions": 20_000, "invoices": 20_000, "usage": 200_000}
_CLIENT_EVENTS = 100_000
_LISTED = 5_000
_LINES_ON_A_LONG_INVOICE = 200


def run(stage: Stage) -> Iterator[Figure]:
    books = large_books(stage)
    yield from _commands(stage, books)
    with stage.serve("--no-worker") as api:
        yield Figure("serve, until it answers", api.command.seconds, "s")
        url = f"http://127.0.0.1:{api.port}"
        headers = {"Authorization": f"Bearer {api.key}"}
        with httpx.Client(base_url=f"{url}/v1", headers=headers, timeout=SECONDS_MAX) as http:
            yield from _requests(http, books)
        with Client(url, api.key) as client:
            yield from _client(stage, client, books)
    yield from _imports(stage, books)


def _time_command(stage: Stage, *arguments: str) -> float:
    command = stage.start(*arguments)
    command.finish()
    return command.seconds


def _commands(stage: Stage, books: LargeBooks) -> Iterator[Figure]:
    importing = [sys.executable, "-c", "import onerater.client"]
    yield Figure("import onerater.client", timed(lambda: subprocess.check_call(importing)), "s")
    for command in (
        "--help",
        "invoices list",
        f"explain {books.small.invoice}",
        f"invoices pdf {books.small.invoice} -o {stage.server.home}/invoice.pdf",
        "reports ageing --csv",
        "reports tax",
        "reports roll-forward",
        "reports unbilled --csv",
        "reports revenue",
        "reports deferred-revenue",
        "reports mrr",
        "reports eu-sales --csv",
        f"reports statement {books.small.id}",
    ):
        name = command.partition(" INV")[0]
        yield Figure(f"onerater {name}", _time_command(stage, *command.split(" ", 4)), "s")


def _requests(http: httpx.Client, books: LargeBooks) -> Iterator[Figure]:
    small, large = (f"/invoices/{account.invoice}" for account in (books.small, books.large))
    lines = [
        {"description": f"Item {n}", "quantity": "1", "unit_price": "9.99"}
        for n in range(_LINES_ON_A_LONG_INVOICE)
    ]
    one_off = {"customer": books.small.id, "currency": "EUR", "lines": lines}
    long = http.post("/invoices", json=one_off).raise_for_status().json()["number"]
    many = f"{EVENTS_ON_A_LARGE_LINE:,} events"
    for name, path in {
        "an invoice": small,
        "100 invoices": "/invoices?limit=100",
        "100 subscriptions": "/subscriptions?limit=100",
        "the next invoice": f"/subscriptions/{books.small.id}/next-invoice",
        "explanation of an invoice": f"{small}/explanation",
        f"explanation of 3 lines of {many}": f"{large}/explanation",
        f"CSV of {many}": f"{large}/lines/2/events",
        "a process's first PDF": f"{large}/pdf",
        "a stored PDF": f"{small}/pdf",
        f"a PDF of {len(lines)} lines": f"/invoices/{long}/pdf",
        "metrics": str(http.base_url.join("/metrics")),
    }.items():
        reply = http.get(path).raise_for_status()
        yield Figure(f"GET {name}", 1000 * reply.elapsed.total_seconds(), "ms")


def _client(stage: Stage, client: Client, books: LargeBooks) -> Iterator[Figure]:
    def record(events: list[dict]) -> None:
        for event in events:
            client.record(**event)
        client.flush()

    for count in (1, stage.scaled(_CLIENT_EVENTS)):
        events = list(islice(random_events(books.group), count))
        yield Figure(f"client: record and flush {count:,}", timed(partial(record, events)), "s")
    count = stage.scaled(_LISTED)
    seconds = timed(lambda: check(len([*islice(client.list_invoices(), count)]), count, "Listed"))
    yield Figure(f"client: list {count:,} invoices", seconds, "s")


def _imports(stage: Stage, books: LargeBooks) -> Iterator[Figure]:
    file = stage.server.home / "import.csv"
    for kind, large in _LARGE.items():
        counting = f"SELECT count(*) FROM {'events' if kind == 'usage' else kind}"
        for size, count in (("small", _SMALL), ("large", stage.scaled(large))):
            with file.open("w") as text:
                text.writelines(f"{row}\n" for row in _rows(kind, books, size, count))
            [(before,)] = stage.sql(counting)
            seconds = _time_command(stage, "import", kind, str(file))
            check(stage.sql(counting)[0].count - before, count, f"Imported {kind}")
            yield Figure(f"onerater import {kind}, {count:,} rows", seconds, "s")


def _rows(kind: str, books: LargeBooks, prefix: str, count: int) -> Iterable[str]:
    day, names = books.group.period.end.date(), (f"new-{prefix}-{n}" for n in range(count))
    if kind == "subscriptions":
        yield "id,customer,plan,seats,start,name,country"
        yield from (f"{name},{name},team,5,{day},{name} GmbH,DE" for name in names)
    elif kind == "invoices":
        yield "number,customer,currency,total,tax,issue_date,due_date"
        yield from (f"{name},{name},EUR,119.00,19.00,{day},{day}" for name in names)
    else:
        yield "id,customer,meter,time,value"
        for event in islice(random_events(books.group), count):
            yield ",".join(map(str, event.values()))
