"""The next invoice's forecast leaves out nothing that its boundary raises."""

from onerater.usage.corrections import void_events


def test_it_shows_the_credit_note_for_an_unpaid_invoice(books, api, cli):
    books.catalog(tax="19")
    books.subscribe()
    books.use(18_000, "2026-04-10")
    books.sweep("2026-05-01")
    void_events(books.engine, "acme", ["e0001"], "test traffic")
    shown = api.get("/v1/subscriptions/acme-team/next-invoice").json()
    assert [each["total"] for each in (*shown["issued_with"], shown)] == ["-214.20", "11.90"]
    assert cli("subscriptions", "next-invoice", "acme-team").out.count("-214.20") == 1
    books.sweep("2026-06-01")
    assert books.totals()[2:] == ["-214.20", "11.90"]
