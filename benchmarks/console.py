"""Every console page that links lead to, over HTTP, on the large books.

Each kind of address is timed on its first visit and three times more. A page's figure is the median
of those three for its slowest kind, and first visits have the same target. Totals that the
product works out in the background are worked out first.
"""

import time
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from statistics import median

import httpx
import lxml.html

from benchmarks.harness.large_books import LargeBooks, large_books
from benchmarks.harness.processes import SECONDS_MAX
from benchmarks.harness.results import Figure, timed
from benchmarks.harness.stage import Stage
from onerater.access.links import LinkRequest, create_link
from onerater.access.users import NewUser, create_user
from onerater.billing.next_run import NEXT_RUN, store_next_run
from onerater.console.rendering import address
from onerater.jobs.figures import figures_job
from onerater.jobs.runner import run_job
from onerater.reports.unbilled import refresh_unbilled_totals

_PASSWORD = "only for this benchmark"
_DOWNLOADS = ("/pdf", "/events", "/export")
_MILLISECONDS_MAX = 200
_SHOWN_MAX = 15


def run(stage: Stage) -> Iterator[Figure]:
    books, engine = large_books(stage), stage.engine
    unbilled = timed(lambda: refresh_unbilled_totals(engine))
    yield Figure("in the background: unbilled usage", unbilled, "s")
    next_run = timed(lambda: run_job(engine, figures_job(NEXT_RUN, store_next_run)))
    yield Figure("in the background: the next run", next_run, "s")
    create_user(engine, NewUser(name="benchmark", role="operator", password=_PASSWORD))
    later: dict[str, float] = defaultdict(float)
    first: dict[str, float] = defaultdict(float)
    with (
        stage.serve("--no-worker") as api,
        httpx.Client(base_url=f"http://127.0.0.1:{api.port}", timeout=SECONDS_MAX) as browser,
    ):
        [form] = lxml.html.fromstring(browser.get(address("/login")).text).forms
        typed = dict(form.form_values()) | {"name": "benchmark", "password": _PASSWORD}
        browser.post(address("/login"), data=typed)
        for name, first_seconds, seconds in _crawl(browser, books, _starts(stage, books)):
            first[name], later[name] = max(first[name], first_seconds), max(later[name], seconds)
    yield Figure("pages", len(later), "")
    yield Figure("median page", 1000 * median(later.values()), "ms")
    for name in sorted(later, key=later.__getitem__, reverse=True)[:_SHOWN_MAX]:
        yield Figure(name, 1000 * later[name], "ms", at_most=_MILLISECONDS_MAX)
    for name in sorted(first, key=first.__getitem__, reverse=True)[:5]:
        yield Figure(f"first visit to {name}", 1000 * first[name], "ms", at_most=_MILLISECONDS_MAX)


def _starts(stage: Stage, books: LargeBooks) -> Iterator[str]:
    yield address("")
    for account in (books.small, books.large):
        yield address("/customer", id=account.id)
        yield address("/invoice", id=account.invoice)
    link = create_link(stage.engine, books.small.id, LinkRequest())
    yield httpx.URL(link.url).raw_path.decode()
    for path in ("/search", "/customers", "/invoices"):
        for text in ("gmbh", books.small.id, books.small.invoice, "no such thing"):
            yield address(path, search=text)


def _crawl(
    browser: httpx.Client, books: LargeBooks, starts: Iterator[str]
) -> Iterator[tuple[str, float, float]]:
    """The page's name, and the seconds of the first visit and of later ones."""
    waiting, seen = deque(starts), set()
    while waiting:
        url = httpx.URL(waiting.popleft())
        is_large = not set(books.large).isdisjoint(url.params.values())
        chosen = [url.params.get(key) for key in ("view", "search")]
        kind = (
            url.path,
            *sorted(url.params),
            *chosen,
            is_large and (url.params.get("line") or "all"),
        )
        if kind in seen or url.path.endswith(_DOWNLOADS):
            continue
        seen.add(kind)
        page = browser.get(url).raise_for_status()
        first_seconds, deadline = page.elapsed.total_seconds(), time.monotonic() + SECONDS_MAX
        # The page says so while work that it started is still running.
        while "Reload" in page.text and time.monotonic() < deadline:
            time.sleep(0.5)
            page = browser.get(url)
        seconds = median(timed(partial(browser.get, url)) for _ in range(3))
        yield _name(url) + (", large customer" if is_large else ""), first_seconds, seconds
        links = map(url.join, lxml.html.fromstring(page.text).xpath("//a/@href"))
        waiting += [str(link) for link in links if link.is_relative_url]


def _name(url: httpx.URL) -> str:
    """Without the token of a customer's link."""
    path = "/".join("TOKEN" if len(part) > 24 else part for part in url.path.split("/"))
    return " ".join(filter(None, [path, url.params.get("view"), url.params.get("search")]))
