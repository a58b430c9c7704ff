from datetime import timedelta

from onerater.receivables.adjustments import Dispute, WriteOff, dispute, write_off
from onerater.receivables.payments import NewPayment, record_payment
from onerater.usage.corrections import void_events
from tests.console.test_pages import crawl
from tests.console.visitor import Visitor


def test_nothing_a_link_leads_to_shows_another_customer_or_an_internal_note(billed, cli):
    engine = billed.engine
    billed.customer("rival", name="Rival Inc")
    billed.subscribe("rival-team", "rival")
    dispute(engine, "INV-000002", Dispute(reason="BETWEEN OURSELVES"))
    write_off(engine, "INV-000001", WriteOff(reason="BETWEEN OURSELVES"))
    record_payment(engine, NewPayment(invoices=["INV-000002"], amount=5, note="BETWEEN OURSELVES"))
    void_events(engine, "acme", ["e0001"], "BETWEEN OURSELVES")
    billed.sweep("2026-06-01")
    visitor = Visitor(engine)
    link = cli("customers", "link", "acme").out.strip().removeprefix(engine.settings.public_url)
    pages = crawl(visitor, link, each=10)
    assert all(href.startswith(link) for href in pages)
    assert sum("/events" in href for href in pages) == 2
    for href, shown in pages.items():
        text = (shown.response if shown else visitor.http.get(href)).text.lower()
        assert not [
            word for word in ("ourselves", "rival", "disputed", "written off") if word in text
        ]


def test_a_link_ends_when_it_expires_is_revoked_or_is_altered(billed, api):
    def link(customer="acme"):
        return api.post(f"/v1/customers/{customer}/links", json={"days": 2}).json()["url"]

    billed.customer("rival")
    visitor, first = Visitor(billed.engine), link()
    assert "Acme Ltd" in visitor.follow(first).text
    assert visitor.follow(f"{first}/").response.url == first
    spliced = f"{link('rival').rpartition('.')[0]}.{first.rpartition('.')[2]}"
    assert "not valid" in visitor.follow(spliced).text
    assert api.delete("/v1/customers/acme/links").status_code == 204
    second = link()
    assert [visitor.follow(each).status for each in (first, second)] == [404, 200]
    billed.engine.clock.time += timedelta(days=2)
    assert "expired" in visitor.follow(second).text
    assert api.post("/v1/customers/nobody/links").status_code == 404
