from tests.books import METERS, SELLER, plan

SUBSCRIPTION = {"id": "acme/team", "customer": "acme", "plan": "team", "seats": 2}
PATH = "/v1/subscriptions/acme%2Fteam"


def pages(api, path, **query):
    page = api.get(path, params=query | {"limit": 1}).json()
    yield from page["items"]
    if page["next"]:
        yield from pages(api, path, **query | {"after": page["next"]})


def test_a_month_is_billed_over_http(api, books):
    catalog = SELLER.format(tax="19") + METERS + plan(envelopes="0.01")
    assert not api.put("/v1/catalog?preview=true", content=catalog).json()["applied"]
    assert api.put("/v1/catalog", content=catalog).json()["version"] == 1
    assert api.get("/v1/catalog").json()["plans"]["team"]["seat_price"] == "10.00"
    api.post("/v1/customers", json={"id": "acme"})
    api.post("/v1/numbering", json={"prefix": "2026/", "next": 7, "digits": 1})
    preview = api.post("/v1/subscriptions?preview=true", json=SUBSCRIPTION)
    assert (preview.status_code, preview.json()["invoices"][0]["total"]) == (200, "23.80")
    assert api.post("/v1/subscriptions", json=SUBSCRIPTION).status_code == 201
    assert api.post("/v1/sweep").json()["totals"] == {"EUR": "23.80"}

    books.use(500, "2026-04-03")
    assert api.get(f"{PATH}/usage").json()["amount"] == "5.00"
    assert api.get(f"{PATH}/next-invoice").json()["total"] == "29.75"
    ahead = {"until": "2026-05-01"}
    assert api.post("/v1/sweep", json=ahead).status_code == 422
    assert api.post("/v1/sweep?preview=true", json=ahead).json()["previews"][0]["total"] == "29.75"
    books.move_to("2026-05-01")
    api.post("/v1/sweep", json=ahead)
    listed = list(pages(api, "/v1/invoices", subscription="acme/team"))
    assert [(i["number"], i["total"]) for i in listed] == [("2026/7", "23.80"), ("2026/8", "29.75")]
    assert api.get("/v1/invoices/2026%2F8").json() == listed[1]
    assert api.get("/v1/numbering").json()[-1]["next"] == 9


def test_each_change_has_a_preview_that_changes_nothing(api, books):
    books.catalog()
    books.subscribe("acme/team")
    books.sweep("2026-04-16")
    for verb, body in [
        ("change", {"seats": 3}),
        ("charge", {"description": "Set-up", "unit_price": 50}),
        ("cancel", None),
        ("resume", None),
        ("hold", {"reason": "looks wrong"}),
        ("release", None),
    ]:
        before = api.get(PATH).json(), api.get("/v1/activity").json()
        preview = api.post(f"{PATH}/{verb}?preview=true", json=body).json()
        assert (api.get(PATH).json(), api.get("/v1/activity").json()) == before
        real = api.post(f"{PATH}/{verb}", json=body)
        assert real.status_code == 200
        assert preview.pop("confirmation")
        assert real.json() | {"applied": False} == preview | {"applied": False}
    assert api.get(f"{PATH}/next-invoice").json()["total"] == "90.00"
    actions = [a["action"] for a in pages(api, "/v1/activity", subject="subscription:acme/team")]
    assert actions[:3] == ["released", "held", "resumed"]
    assert [s["seats"] for s in pages(api, "/v1/subscriptions", rater="onerater")] == [3]


def test_corrected_events_keep_their_history(api, books):
    books.catalog()
    books.subscribe()
    books.use(100, "2026-04-02", id=" a/1")
    books.use(200, "2026-04-03", id="b")
    events = "/v1/customers/acme/events"
    voiding = {"ids": [" a/1"], "reason": "a test"}
    assert api.post(f"{events}/void", json=voiding).json() == {"changed": 1}
    assert api.post(f"{events}/b/replace", json={"value": 300.5, "reason": "typo"}).is_success
    assert [(e["value"], e["state"], e["reason"], e["voided_by"]) for e in pages(api, events)] == [
        ("100", "void", "a test", "key:test"),
        ("200", "void", "typo", "key:test"),
        ("300.5", "live", None, None),
    ]
    assert [e["id"] for e in pages(api, events, before="2026-04-03")] == [" a/1"]
    assert api.get(events, params={"after": "nonsense"}).status_code == 422


def test_parked_and_rejected_events_are_listed_with_reasons(api, books):
    books.catalog()
    books.use(1, "2026-04-01", customer="a")
    books.use(2, "2026-04-01", customer="b", meter="typo")
    assert [(e["value"], e["reason"]) for e in pages(api, "/v1/usage/parked")] == [
        ("1", "the customer has no subscription"),
        ("2", "the catalog has no such meter"),
    ]
    assert [e["value"] for e in pages(api, "/v1/usage/parked", customer="b")] == ["2"]

    books.sql("INSERT INTO event_inbox (event) VALUES ('{}'), ('[]')")
    books.sweep()
    books.sql("INSERT INTO event_inbox (event) VALUES ('{}')")
    assert [e["event"] for e in pages(api, "/v1/usage/rejected")] == ["{}", "[]"]
    assert api.post("/v1/usage/rejected/discard", json={"ids": [1, 3]}).status_code == 404
    assert api.post("/v1/usage/rejected/discard", json={"ids": [1]}).json() == {"changed": 1}
    assert books.sql("SELECT id FROM event_inbox ORDER BY id") == [(2,), (3,)]
