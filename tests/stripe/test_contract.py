"""The contract check, against simulators that answer its questions in different ways."""

import pytest

from onerater.core.settings import Settings
from onerater.sandbox.simulator import Fault, Quirks, Simulator
from tests.frames import run_command

# A word of the question that each quirk decides.
QUESTIONS = {
    "item_metadata_on_lines": "show its item's metadata",
    "revision_keeps_item_ids": "revision",
    "invoice_created_when_paused": "invoice.created",
    "final_invoice_is_draft": "last invoice",
    "leftover_items_billed": "plain cancellation",
    "refused_add_lines_keeps_earlier": "refused add_lines",
    "uncollectible_can_be_voided": "uncollectible",
    "round_lines_up": "fraction",
    "archived_rates_stay_usable": "archived",
    "negative_lines_with_automatic_tax": "negative line",
    "automatic_tax_by_default": "without asking",
    "events_dated_by_test_clock": "dated by that clock",
    "events_have_context": "context",
}


def check(sim, *options, code=0, key=None):
    settings = Settings(stripe_api_key=key or sim.api_key, stripe_api_base=sim.url)
    return run_command(settings, sim, "doctor", "--stripe-contract", *options, code=code)


def leftovers(sim):
    kinds = ("test_helpers/test_clocks", "customers", "subscriptions", "invoices", "invoiceitems")
    found = [sim.request("GET", f"/v1/{kind}")["data"] for kind in (*kinds, "coupons")]
    for kind in ("prices", "products", "tax_rates"):
        found.append(sim.request("GET", f"/v1/{kind}", active=True)["data"])
    return [one["id"] for objects in found for one in objects]


@pytest.mark.parametrize("is_so", [True, False])
def test_it_reports_which_way_each_open_question_went(is_so):
    with Simulator(quirks=Quirks(**dict.fromkeys(QUESTIONS, is_so))) as sim:
        observations = check(sim, "--json").json["observations"]
        assert leftovers(sim) == []
    for word in QUESTIONS.values():
        [seen] = [o for o in observations if word in o["question"]]
        assert (seen["answer"], seen["verdict"]) == ("yes" if is_so else "no", "either_way"), word
    documented = {
        o["verdict"] for o in observations if o["is_documented"] and o["topic"] != "other"
    }
    assert documented == {"as_needed"}


def test_a_running_onerater_takes_none_of_it_for_its_own(stripe_books):
    check(stripe_books.sim)
    stripe_books.work()
    stripe_books.assert_sound()
    assert stripe_books.sql("SELECT id FROM invoices") == []


def test_a_topic_that_stripe_refuses_does_not_stop_the_others():
    with Simulator() as sim:
        sim.refuse_lines(lambda line: bool(line.get("price_data")))
        report = check(sim, "--json", code=1).json
    assert report["error"].startswith("Stripe Tax: Stripe refused")
    assert "disputes" in [o["topic"] for o in report["observations"]]


def test_it_fails_where_a_draft_is_final_before_usage_can_reach_it():
    with Simulator(quirks=Quirks(draft_seconds=60)) as sim:
        said = check(sim, code=1).out
        assert leftovers(sim) == []
    [wrong] = [line for line in said.splitlines() if "WRONG" in line]
    assert "still a draft" in wrong


def test_it_cleans_up_after_an_error_and_names_what_it_could_not_remove():
    with Simulator() as sim:
        sim.fail_next(Fault("server_error"), "POST", "*/advance")
        assert "stopped early" in check(sim, code=1).out
        assert leftovers(sim) == []
        sim.fail_next(Fault("server_error"), "DELETE", "*/test_clocks/*")
        assert check(sim, "--json", code=1).json["left_behind"] == leftovers(sim)[:1]


@pytest.mark.parametrize("key", ["sk_live_simulated", "rk_live_simulated", "unknown"])
def test_it_refuses_any_key_but_a_sandboxes_before_any_call(key):
    with Simulator() as sim:
        sim.api_key = key
        assert "sandbox's key" in check(sim, code=1).err
        assert not sim.calls
