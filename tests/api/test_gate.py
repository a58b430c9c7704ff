import re

from prometheus_client.parser import text_string_to_metric_families

from onerater.access.keys import NewKey, create_key
from onerater.api import gate
from onerater.api.frame import _Route
from onerater.api.routes import routers
from onerater.findings.store.findings import Finding, open_findings
from onerater.jobs.runner import Job, run_job
from onerater.web.bodies import BODY_BYTES_MAX
from tests.frames import bearer


def operations(api):
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        if path.startswith("/v1"):
            yield from ((method, re.sub("{.*?}", "x", path)) for method in methods)


def assert_problem(reply, status, words):
    assert (reply.status_code, reply.json()["status"]) == (status, status), reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert words in reply.json()["detail"]


def scrape(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_nothing_under_v1_is_open(api):
    others = [("get", "/v1/unknown"), ("get", "/%76%31/customers"), ("get", "/metrics")]
    for method, path in [*operations(api), *others]:
        assert_problem(api.request(method, path, headers={"Authorization": ""}), 401, "Bearer")
        assert_problem(api.request(method, path, headers=bearer("ork_0")), 401, "unknown")
    for path in ("/healthz", "/readyz"):
        assert api.get(path, headers={"Authorization": ""}).json() == {"status": "ok"}


def test_every_route_under_v1_has_the_frame():
    routes = [r for router in routers() for r in router.routes if r.path.startswith("/v1")]
    assert {type(route) for route in routes} == {_Route}


def test_a_usage_key_only_sends_events(api, engine):
    headers = bearer(create_key(engine, NewKey(name="meter", scope="usage")))
    for method, path in [*operations(api), ("get", "/metrics"), ("get", "/v1/events")]:
        status = api.request(method, path, headers=headers, json=[]).status_code
        assert status == (200 if (method, path) == ("post", "/v1/events") else 403), path


def test_a_known_key_costs_no_query(api, monkeypatch):
    monkeypatch.setattr(gate, "_KEYS_FRESH_SECONDS", 3600)
    api.post("/v1/events", json=[])
    monkeypatch.setattr(gate, "live_keys", lambda engine: {})
    assert api.post("/v1/events", json=[]).status_code == 200


def test_every_error_is_a_problem_document(api, books):
    books.customer()
    assert_problem(api.get("/v1/customers/nobody"), 404, "nobody")
    assert_problem(api.get("/nowhere"), 404, "Not Found")
    assert_problem(api.delete("/v1/sweep"), 405, "Not Allowed")
    assert_problem(api.post("/v1/customers", json={"id": "acme"}), 409, "exists")
    assert_problem(api.post("/v1/customers", json={"id": "b", "nmae": "B"}), 422, "nmae")
    assert_problem(api.post("/v1/sweep?preveiw=true"), 422, "preveiw")


def test_input_that_postgresql_cannot_store_is_refused(api):
    for path in ("/v1/customers/%00", "/v1/customers/%ED%A0%80", "/v1/customers?search=%00"):
        assert_problem(api.get(path), 422, "NUL")
    for body, status, words in [
        (r'{"id": "a\u0000"}', 422, "NUL"),
        (r'{"id": "a", "\ud800": 1}', 422, "Unicode"),
        ('{"id": "a", "payment_terms_days": 1e999999999}', 422, "digits"),
        ('{"id": "a", "payment_terms_days": %s}' % ("9" * 5000), 422, "digits"),
        ('{"id": "a", "tax_percent": NaN}', 422, "finite"),
        ("[" * 100_000, 400, "deeply"),
        ("{", 400, "JSON"),
        (b"\xff", 400, "UTF-8"),
    ]:
        assert_problem(api.post("/v1/customers", content=body), status, words)


def test_a_body_past_its_routes_limit_is_refused(api):
    blank = b" " * (BODY_BYTES_MAX + 1)
    assert_problem(api.post("/v1/customers", content=blank), 413, "4,000,000")
    assert_problem(api.post("/v1/customers", content=iter([blank])), 413, "4,000,000")
    assert_problem(api.put("/v1/catalog", content=blank[:1_000_001]), 413, "1,000,000")
    assert api.post("/v1/events", content=blank + b"[]").status_code == 200
    declared = {"Content-Length": "10000001"}
    assert_problem(api.post("/v1/events", content=b"[]", headers=declared), 413, "10,000,000")


def test_a_schema_of_another_version_is_not_ready(api, books):
    books.sql("DELETE FROM migrations WHERE name = '0010_worker'")
    assert_problem(api.get("/readyz"), 503, "doctor")


def test_metrics_show_traffic_and_the_state_of_the_books(api, books, engine):
    books.catalog()
    books.subscribe()
    books.move_to("2026-04-01T00:01:00Z")
    api.post("/v1/events", json={"id": "e", "customer": "x", "meter": "m", "time": "2026-04-01"})
    run_job(engine, Job("idle", lambda engine: None, 60))
    with engine.db.transaction() as connection:
        open_findings(connection, engine.now(), [Finding("kind", "subject", "cause", "remedy")])
    values = scrape(api)
    assert values["onerater_open_findings",] == values["onerater_parked_events",] == 1
    assert values["onerater_events_total", "parked"] == 1
    assert values["onerater_http_request_seconds_count", "/v1/events", "200"] == 1
    assert values["onerater_sweep_lag_seconds",] == 60
    assert values["onerater_worker_pulse_timestamp_seconds",] == engine.now().timestamp()


def test_a_draft_waits_for_usage_until_stripe_has_answered(api, books):
    books.move_to("2026-04-01T00:10:00Z")
    for change, seconds in [
        (
            "INSERT INTO stripe_invoices (id, stripe_customer, purpose, status, created_at,"
            " period_end, currency, wants_usage) VALUES"
            " ('in_1', 'cus_1', 'renewal', 'draft', '2026-04-01', '2026-04-01', 'EUR', true)",
            600,
        ),
        ("UPDATE stripe_invoices SET wants_usage = false", 0),
        (
            "INSERT INTO hand_overs (id, subscription, stripe_invoice, state, created_at)"
            " VALUES (gen_random_uuid(), 's', 'in_1', 'sent', '2026-04-01')",
            600,
        ),
        ("UPDATE hand_overs SET state = 'answered'", 0),
    ]:
        books.sql(change)
        assert scrape(api)["onerater_oldest_waiting_draft_seconds",] == seconds


def test_no_schema_is_named_after_the_module_that_defines_it(api):
    # Two models of one name get their modules' paths, so moving a file would rename a user's types.
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    assert [name for name in schemas if name.startswith("onerater_")] == []
