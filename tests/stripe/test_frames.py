"""The Stripe half over HTTP and by command."""

from tests.frames import run_command


def test_a_renewal_is_billed_through_the_endpoint(books, api):
    books.subscribe_in_stripe()
    books.use(700, "2026-04-01")
    books.move_to("2026-05-02")
    assert books.totals() == ["10.00", "17.00"]
    assert api.get("/v1/stripe/webhooks?state=done&limit=1").json()["items"][0]["state"] == "done"
    assert api.post("/v1/reconcile").json()["invoices"] == 0
    assert api.post(f"/v1/invoices/{books.invoices()[1].number}/reoffer").status_code == 409
    assert api.post("/v1/restore/adopt", json={}).json()["measurements"] == 0
    assert api.post("/v1/restore/release", json={"subscriptions": ["none"]}).status_code == 404
    refused = api.post("/webhooks/stripe", content=b"{}")
    assert (refused.status_code, refused.json()["code"]) == (400, "bad_request")


def test_completing_checkout_moves_it_with_no_worker(books, api):
    books.subscribe()
    books.sweep()
    link = api.post("/v1/subscriptions/acme-team/collect-card").json()["checkout_url"]
    books.sim.complete_checkout(link.rpartition("/")[2])
    assert api.get("/v1/subscriptions/acme-team").json()["rater"] == "stripe"
    assert api.post("/v1/subscriptions/acme-team/move-to-stripe").status_code == 409
    back = api.post("/v1/subscriptions/acme-team/move-from-stripe").json()
    assert (back["state"], back["takes_effect_at"]) == ("pending", "2026-05-01T00:00:00Z")


def test_the_commands(books, cli):
    books.subscribe()
    books.sweep()
    move = ("subscriptions", "move-to-stripe", "acme-team")
    assert "nothing was changed" in cli(*move, "--preview").out
    assert "no card" in cli(*move, "--card-on-file", code=1).err
    books.is_deaf = True
    books.sim.complete_checkout(cli(*move).out.strip().rpartition("/")[2])
    cli("reconcile")
    books.is_deaf = False
    books.use(700, "2026-04-01")
    books.sim.set_card(books.sim.request("GET", "/v1/customers")["data"][0]["id"], "declining")
    books.move_to("2026-05-02")
    invoice = books.sim.invoices()[-1]["id"]
    books.in_stripe("POST", f"/v1/invoices/{invoice}/void")
    assert f"onerater stripe reoffer {invoice}" in books.findings()["stripe_usage_voided"].remedy
    assert "7.00 EUR" in cli("stripe", "reoffer", invoice).out
    assert "invoice.voided" in cli("stripe", "webhooks", "--state", "done").out
    assert cli("reconcile").out == "Nothing was missing.\n"
    assert "from 2026-06-01" in cli("subscriptions", "move-from-stripe", "acme-team").out
    assert cli("restore", "adopt", "--json").json["subscriptions"] == []
    assert cli("restore", "release", "acme-team").out == "Released 0 subscriptions.\n"


def test_without_a_key_a_move_is_refused_and_reconcile_does_nothing(engine):
    assert "not set up" in run_command(engine.settings, engine.clock, "reconcile").out
    move = ("subscriptions", "move-from-stripe", "acme-team")
    assert "STRIPE_API_KEY" in run_command(engine.settings, engine.clock, *move, code=1).err
