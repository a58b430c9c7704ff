"""Every page and form opens, on empty books and on full ones."""

from urllib.parse import parse_qs, urlsplit

from onerater.access.keys import NewKey, create_key
from onerater.access.users import NewUser, create_user
from onerater.console.frame import ROUTES
from tests.console import company
from tests.console.visitor import PASSWORD, Shown, Visitor

# Nothing in these books leads to them; other tests use most of them.
UNLINKED = {
    *("/", "/console/", "/console/login", "/console/{unknown:path}", "/billing"),
    "/console/letterhead/logo",
    *("/console/bank/map", "/console/customer/refund", "/console/invoice/apply-credit"),
    *("/console/invoice/reoffer", "/console/invoice/resolve-dispute"),
    *("/console/invoice/undo-write-off", "/console/invoices/send-backlog"),
    *("/console/restore/adopt", "/console/restore/release", "/console/subscription/resume"),
    *("/console/usage/discard", "/console/user/enable", "/console/refresh"),
    *("/console/customer/withdraw-price", "/console/parked/backdate"),
    *("/console/clock/confirm", "/console/subscription/approve", "/console/subscription/reprice"),
    *("/console/contract/file", "/console/closing/reopen"),
    *("/console/invoice/bank-fees", "/console/invoice/undo-bank-fees"),
    *("/console/customer/grants", "/console/grant", "/console/grant/withdraw"),
    *("/console/restore/confirm", "/console/subscription/call-off-move"),
}


def crawl(visitor, *starts, each=2):
    """Follows links and forms' addresses, a few of each kind, and returns the pages by address."""
    waiting, seen, pages = list(starts), {}, {}
    while waiting:
        href = waiting.pop(0)
        parts = urlsplit(href)
        query = parse_qs(parts.query)
        alike = seen.setdefault((parts.path, *sorted(query), *query.get("view", ())), set())
        if href in alike or len(alike) >= each:
            continue
        alike.add(href)
        response = visitor.http.get(href)
        assert response.status_code == 200, (href, response.text[-1500:])
        pages[href] = None
        if response.headers["content-type"].startswith("text/html"):
            shown = pages[href] = Shown(response)
            assert not shown.tree.xpath("//script | //style | //*[@style]"), href
            assert "default-src 'none'" in response.headers["content-security-policy"]
            found = shown.tree.xpath("//a/@href | //form/@action")
            waiting += [link for link in found if link.startswith("/")]
    return pages


def test_empty_books_have_a_page_for_every_section(console):
    pages = crawl(console, "/console")
    assert "Three steps to the first invoice" in pages["/console"].text
    assert "No invoices yet" in pages["/console/invoices"].text
    assert "No preview yet" in pages["/console/next-run"].text
    assert "Stripe is not connected" in pages["/console/webhooks"].text


def test_every_page_of_full_books_opens_and_a_reader_is_offered_no_change(stripe_books):
    company.fill(stripe_books)
    engine = stripe_books.engine
    create_key(engine, NewKey(name="gateway"))
    create_user(engine, NewUser(name="colleague", password=PASSWORD))
    console = Visitor(engine).join()
    console.press(console.open("/next-run"), "Preview the next run")
    console.worked_out("/next-run")
    stripes = stripe_books.invoices(issuer="stripe")[-1].stripe_id
    pages = crawl(
        console,
        "/console",
        *(f"/console/invoice?id={number}" for number in ("INV-000009", stripes)),
        *(f"/console/invoice/line?id={number}&line=2" for number in ("INV-000009", stripes)),
        *(f"/console/subscription?id={name}-team" for name in ("acme", "lumen")),
    )
    reached = {urlsplit(href).path for href in pages}
    paths = {route.path for route in ROUTES if "{token}" not in route.path}
    assert paths - reached <= UNLINKED

    home = pages["/console"].text
    assert "harbour-team is on hold" in home
    assert "2 bank transactions could not be matched" in home
    assert "onerater " not in home.partition("Last audit")[0]

    reader = Visitor(engine)
    reader.sign_in("colleague")
    for href in ("/console", "/console/bank", "/console/invoice?id=INV-000009"):
        assert not reader.follow(href).tree.xpath("//main//form[@method = 'post']")


def test_a_wrong_address_says_what_is_wrong(console):
    for href, status, words in [
        ("/console/nowhere", 404, "no such page"),
        ("/console/invoice?id=X", 404, "no invoice 'X'"),
        ("/console/invoice", 422, "lacks its id"),
        ("/console/customer?id=%00", 422, "NUL"),
        ("/console/bank/undo?id=x", 422, "must be a number"),
        ("/console/invoices?view=x", 422, "not one that the page has"),
        ("/console/invoices?first_day=soon", 422, "Write a date"),
    ]:
        shown = console.follow(href)
        assert (shown.status, words in shown.text) == (status, True), href
