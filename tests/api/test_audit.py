from tests.audit.histories import damage, two_months


def test_an_audit_is_run_read_back_and_its_finding_dismissed(api, books):
    two_months(books)
    assert api.get("/v1/audits/latest").status_code == 404
    damage(books, "UPDATE events SET value = 200 WHERE value = 700")
    report = api.post("/v1/audits").json()
    assert not report["passed"]
    assert api.get("/v1/audits/latest").json() == report

    books.use(1, "2026-06-01", customer="stranger")
    page = api.get("/v1/findings", params={"limit": 1}).json()
    assert page["counts"] == {"audit_usage_price": 1, "parked_usage": 1}
    assert page["items"] == report["violations"]
    [parked] = api.get("/v1/findings", params={"after": page["next"]}).json()["items"]
    assert parked["customer"] == "stranger"

    api.post(f"/v1/findings/{page['items'][0]['id']}/dismiss", json={"reason": "credited"})
    assert api.post("/v1/audits").json()["passed"]


def test_a_line_is_explained_and_its_events_downloaded(api, books):
    two_months(books)
    whole = api.get("/v1/invoices/INV-000002/explanation").json()
    line = api.get("/v1/invoices/INV-000002/lines/2/explanation").json()
    assert whole["lines"][1] == line
    assert (line["recomputed_amount"], line["agrees"]) == ("7.00", True)
    events = api.get("/v1/invoices/INV-000002/lines/2/events")
    assert events.headers["content-type"].startswith("text/csv")
    assert events.text.splitlines()[1].split(",")[4] == "700"
    assert api.get("/v1/invoices/INV-000002/lines/9/events").status_code == 404
