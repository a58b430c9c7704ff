import queue
import re
import threading
from datetime import timedelta
from pathlib import Path

import httpx
import pytest
import stripe

from onerater.sandbox.simulator import Fault, Quirks, serve
from tests.sandbox.scenes import DAY, HOUR, amounts, lines, one_off, renewal_draft, unix

KEY = {"idempotency_key": "once"}
MANUAL = (Path(__file__).parents[2] / "docs" / "simulator.md").read_text()


def test_a_wrong_key_is_refused(sim):
    client = stripe.StripeClient("sk_test_wrong", base_addresses={"api": sim.url})
    with pytest.raises(stripe.AuthenticationError):
        client.v1.customers.list()
    assert sim.client.v1.accounts.retrieve_current().id.startswith("acct_")


@pytest.mark.parametrize(
    ("params", "param", "code"),
    [
        ({"colour": "red", **lines(1)}, "colour", "parameter_unknown"),
        ({"lines": [{"amount": 1, "currency": "eur"}]}, "lines[0][currency]", "parameter_unknown"),
        (lines("1.5"), "lines[0][amount]", "parameter_invalid_integer"),
        ({}, "lines", "parameter_missing"),
        ({"lines": [{"amount": 1, "metadata": {"k": "v" * 501}}]}, "lines[0][metadata][k]", None),
        ({"expand": ["total"], **lines(1)}, "expand", None),
    ],
)
def test_bad_parameters_are_named_and_do_not_use_up_the_key(sim, api, params, param, code):
    invoice = one_off(sim)
    with pytest.raises(stripe.InvalidRequestError) as refused:
        api.invoices.add_lines(invoice, params, KEY)
    assert (refused.value.param, refused.value.code) == (param, code)
    assert api.invoices.add_lines(invoice, lines(7), KEY).total == 7


def test_a_key_replays_for_24_hours_and_then_executes_again(sim, api):
    invoice = one_off(sim)
    api.invoices.add_lines(invoice, lines(100), KEY)
    sim.advance(23 * HOUR)
    replay = api.invoices.add_lines(invoice, lines(100), KEY)
    assert (replay.total, replay.last_response.headers["Idempotent-Replayed"]) == (100, "true")
    with pytest.raises(stripe.IdempotencyError):
        api.invoices.add_lines(invoice, lines(101), KEY)
    sim.advance(HOUR)
    assert api.invoices.add_lines(invoice, lines(100), KEY).total == 200


def test_a_key_stores_a_400(sim, api):
    invoice = one_off(sim, 100)
    for _ in range(2):
        with pytest.raises(stripe.InvalidRequestError, match="status is draft"):
            api.invoices.void_invoice(invoice, options=KEY)
        sim.request("POST", f"/v1/invoices/{invoice}", auto_advance=True)
        sim.set_card(sim.invoice(invoice)["customer"], None)
        sim.advance(HOUR)
    assert sim.invoice(invoice)["status"] == "open"


@pytest.mark.parametrize(
    ("fault", "error", "stored", "retry_succeeds"),
    [
        (Fault("rate_limit"), stripe.RateLimitError, [], True),
        (Fault("lock_timeout"), stripe.RateLimitError, [], True),
        (Fault("drop"), stripe.APIConnectionError, [], True),
        (Fault("drop", "full"), stripe.APIConnectionError, [30, 20, -10], True),
        (Fault("server_error"), stripe.APIError, [], False),
        (Fault("server_error", "partial", lines=2), stripe.APIError, [30, 20], False),
        (Fault("server_error", "full"), stripe.APIError, [30, 20, -10], False),
    ],
)
def test_faults_have_their_stated_effect_and_500s_are_stored(
    sim, api, fault, error, stored, retry_succeeds
):
    invoice = one_off(sim)
    sim.fail_next(fault, "POST", "*/add_lines")
    api.invoices.retrieve(invoice)
    with pytest.raises(error):
        api.invoices.add_lines(invoice, lines(30, 20, -10), KEY)
    assert amounts(sim.invoice(invoice)) == stored
    if retry_succeeds:
        assert api.invoices.add_lines(invoice, lines(30, 20, -10), KEY).total == 40
    else:
        with pytest.raises(stripe.APIError):
            api.invoices.add_lines(invoice, lines(30, 20, -10), KEY)
        assert amounts(sim.invoice(invoice)) == stored


def test_atomic_add_lines_has_no_partial_effect(make_sim):
    sim = make_sim(add_lines_atomic=True)
    invoice = one_off(sim)
    sim.fail_next(Fault("server_error", "partial"))
    with pytest.raises(stripe.APIError):
        sim.client.v1.invoices.add_lines(invoice, lines(30, 20))
    assert amounts(sim.invoice(invoice)) == []


@pytest.mark.parametrize(("minutes", "final"), [(59, [3100, 500]), (61, [3100])])
def test_a_delayed_effect_lands_only_while_it_can(sim, api, minutes, final):
    draft = renewal_draft(sim)["id"]
    fault = Fault("server_error", "delayed", delay=timedelta(minutes=minutes))
    sim.fault_hook = lambda method, path: fault if method == "POST" else None
    with pytest.raises(stripe.APIError):
        api.invoices.add_lines(draft, lines(500))
    assert api.invoices.retrieve(draft).total == 3100
    sim.advance(DAY)
    assert amounts(sim.invoice(draft)) == final


def test_rate_limit_is_per_endpoint_on_the_simulated_clock(make_sim):
    sim = make_sim(rate_limit=25)
    api = sim.client.v1
    for _ in range(25):
        api.customers.list()
    with pytest.raises(stripe.RateLimitError) as limited:
        api.customers.list()
    assert limited.value.headers["Stripe-Rate-Limited-Reason"] == "endpoint-rate"
    assert api.invoices.list().data == []
    sim.sleep(1)
    assert api.customers.list().data == []


def test_lists_are_newest_first_and_page_both_ways(sim, api):
    made = []
    for _ in range(25):
        made.append(sim.create_customer())
        sim.advance(DAY)
    api.customers.delete(made.pop(12))
    assert [customer.id for customer in api.customers.list().auto_paging_iter()] == made[::-1]
    earlier = api.customers.list({"ending_before": made[3], "limit": 2})
    assert ([customer.id for customer in earlier], earlier.has_more) == ([made[5], made[4]], True)
    window = api.customers.list({"created": {"gt": unix(1, 2), "lte": unix(1, 4)}})
    assert [customer.id for customer in window] == [made[3], made[2]]


def test_a_closed_simulator_answers_nobody(sim, api):
    api.customers.list()
    sim.close()
    with pytest.raises(stripe.APIConnectionError):
        api.customers.list()


def test_the_standalone_server_advances_on_request(monkeypatch):
    printed, stop = queue.Queue(), threading.Event()
    monkeypatch.setattr("builtins.print", lambda line, **options: printed.put(line))
    thread = threading.Thread(target=serve, args=(0,), kwargs={"stop": stop})
    thread.start()
    try:
        url, key = (printed.get(timeout=30).split("=")[1] for _ in range(2))
        with httpx.Client(base_url=url, auth=(key, ""), trust_env=False) as http:
            before = http.get("/simulator/clock").json()["now"]
            after = http.post("/simulator/advance", data={"seconds": 86400}).json()["now"]
            backwards = http.post("/simulator/advance", data={"to": before})
    finally:
        stop.set()
        thread.join()
    assert after >= before + 86400
    assert backwards.status_code == 400


def test_the_manual_has_a_working_example_and_names_every_quirk():
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})
    assert [name for name in Quirks.__dataclass_fields__ if f"`{name}`" not in MANUAL] == []
