"""Idempotency keys and forms' tokens that the first release stored."""

import json

import psycopg

from tests.console.visitor import Visitor
from tests.upgrade.company import CATALOG
from tests.upgrade.current import upgraded
from tests.upgrade.released import running_release


def test_replies_still_replay_and_what_was_cut_short_does_not_run(tree, new_company):
    company, settings = new_company()

    def send(key, path="/v1/payments", **body):
        body = body or {"customer": "acme", "currency": "EUR", "amount": "10"}
        return company.product.http("POST", path, json=body, headers={"Idempotency-Key": key})

    def send_event():
        event = {"id": "e", "customer": "acme", "meter": "envelopes", "value": 1}
        return send("event", "/v1/events", **event, time="2026-04-01T00:00:00Z")

    with running_release(tree, company.sim, **settings) as company.product:
        key = company.product.key
        company.send("PUT", "/catalog", content=CATALOG)
        refused = send("refused")
        company.post("/customers", id="acme")
        done, _, _ = send("done"), send("cut short"), send_event()
    assert (refused[0], done[0]) == (404, 201)
    with psycopg.connect(settings["database_url"]) as connection:
        connection.execute(
            "UPDATE onerater.idempotency_keys SET status = NULL, media_type = NULL, body = NULL"
            " WHERE key IN ('cut short', 'event')"
        )

    with upgraded(settings, company.sim, key) as company.product:
        assert (send("done"), send("refused")) == (done, refused)
        assert json.loads(send("done", amount="11")[1])["code"] == "idempotency_key_reused"
        assert json.loads(send("cut short")[1])["code"] == "outcome_unknown"
        assert json.loads(send_event()[1])["duplicate"] == 1
        assert len(company.get("/payments")["items"]) == 2


def test_forms_that_were_sent_do_not_act_again(tree, new_company):
    company, settings = new_company()
    with running_release(tree, company.sim, **settings) as company.product:
        key = company.product.key
        company.product.command("users", "create", "finance", input="a long enough password")
    outcomes = {
        "Created Acme. The form was sent again": ("/console/customers", "Created Acme."),
        "refused: It exists already.": (None, "It exists already."),
        "was cut short": (None, None),
    }
    with psycopg.connect(settings["database_url"]) as connection:
        connection.execute(
            "INSERT INTO onerater.sessions (digest, user_name, csrf, expires_at)"
            " VALUES (sha256('cookie'), 'finance', 'csrf', '2026-04-02')"
        )
        for number, outcome in enumerate(outcomes.values()):
            row = [f"{number:020}", *outcome]
            connection.execute("INSERT INTO onerater.sent_forms VALUES (1, %s, %s, %s)", row)

    with upgraded(settings, company.sim, key) as company.product:
        operator = Visitor(company.product.engine)
        operator.http.cookies["onerater_session"] = "cookie"
        shown = operator.open("/customer/new")
        for number, said in enumerate(outcomes):
            again = operator.press(shown, "Create customer", id="acme", token=f"{number:020}")
            assert said in again.text
        assert company.get("/customers")["items"] == []
