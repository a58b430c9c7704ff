"""The simulator against things it did not write: recorded payloads and the SDK's types."""

import ast
import json
import re
from functools import cache
from pathlib import Path

import pytest
import stripe

from onerater.sandbox.simulator.routing import ROUTES
from tests.sandbox.scenes import at, lines, one_off, subscribe, subscribe_with_tax

SDK = Path(stripe.__file__).parent
ALL_ROUTES = [route for group in ROUTES.values() for route in group]
# Free-form, or (for `tiers` and `tax_percent`) dropped by Stripe long before Basil.
NOT_COMPARED = {"metadata", "previous_attributes", "aggregate_usage", "tiers", "tax_percent"}
INCLUDED = ("latest_invoice.payments", "latest_invoice.confirmation_secret")


def differences(recorded, simulated, path=""):
    """Every recorded field must be there, with the same type unless either side is null."""
    if recorded is None or simulated is None:
        return []
    if type(recorded) is not type(simulated):
        return [f"{path}: {type(simulated).__name__}, not {type(recorded).__name__}"]
    if isinstance(recorded, list):
        pairs = zip(recorded, simulated, strict=False)
        missing = [f"{path}: empty"] if recorded and not simulated else []
        return missing + [d for pair in pairs for d in differences(*pair, f"{path}[]")]
    found = []
    for name in set(recorded) - NOT_COMPARED if isinstance(recorded, dict) else ():
        if name in simulated:
            found += differences(recorded[name], simulated[name], f"{path}.{name}")
        else:
            found.append(f"{path}.{name}: missing")
    return found


def recording(samples, name):
    return json.loads((samples / "stripe" / f"{name}.json").read_text())


def test_the_comparison_notices_missing_and_mistyped_fields():
    found = differences({"a": [{"b": 1}], "c": 1}, {"a": [{"b": "1"}]})
    assert sorted(found) == [".a[].b: str, not int", ".c: missing"]


def test_replies_have_the_recorded_shapes(sim, samples):
    def get(path, *expand):
        return sim.request("GET", f"/v1/{path}", expand=list(expand))

    active, incomplete, changed = subscribe(sim), subscribe(sim, "declining"), subscribe(sim)
    draft, paid = one_off(sim, 1000), one_off(sim, 1000)
    sim.client.v1.invoices.pay(paid)
    item = {"id": sim.subscription(changed)["items"]["data"][0]["id"], "quantity": 2}
    update = {"items": [item], "proration_behavior": "always_invoice"}
    update_invoice = sim.client.v1.subscriptions.update(changed, update).latest_invoice
    sim.client.v1.subscriptions.update(changed, {"pause_collection": {"behavior": "void"}})
    replies = {
        "dahlia.response.invoice_draft_with_item": get(f"invoices/{draft}"),
        "dahlia.response.invoice_paid_with_item": get(f"invoices/{paid}", "payments"),
        "dahlia.response.invoice_subscription_create": sim.invoices(subscription=active)[0],
        "dahlia.response.invoiceitem": get("invoiceitems")["data"][-1],
        "dahlia.response.subscription_active": get(f"subscriptions/{active}", *INCLUDED),
        "dahlia.response.subscription_incomplete": get(f"subscriptions/{incomplete}", *INCLUDED),
        "clover.response.invoice_subscription_update": get(f"invoices/{update_invoice}"),
        "clover.response.subscription_pause_collection": get(f"subscriptions/{changed}", *INCLUDED),
        "clover.response.subscription_canceled": sim.request(
            "DELETE", f"/v1/subscriptions/{active}", expand=[*INCLUDED]
        ),
    }
    problems = []
    for name, reply in replies.items():
        date = "2026-03-25" if name.startswith("dahlia") else "2025-10-29"
        problems += differences(recording(samples, f"{date}.{name}"), reply, name)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(
    "name",
    [
        "2020-03-02.event.subscription_created",
        "2020-03-02.event.subscription_updated",
        "2020-03-02.event.subscription_deleted",
        "2020-03-02.event.invoice_finalized",
        "2020-03-02.event.invoice_paid",
        "2020-03-02.event.invoice_updated",
        "2020-03-02.event.invoice_voided",
        "2020-03-02.event.credit_note_created",
        "2020-08-27.event.invoice_created",
        "2020-08-27.event.invoice_updated",
        "2020-08-27.event.invoiceitem_created",
    ],
)
def test_events_for_an_old_endpoint_have_the_recorded_shapes(sim, api, inbox, samples, name):
    recorded = recording(samples, name)
    sim.add_endpoint(inbox, api_version=recorded["api_version"])
    subscription = subscribe(sim)
    sim.advance_to(at(2))
    renewal = sim.invoices()[-1]["id"]
    line = api.invoices.add_lines(renewal, lines(500)).lines.data[0].id
    api.invoices.finalize_invoice(renewal)
    credit = {"type": "invoice_line_item", "invoice_line_item": line, "amount": 100}
    note = api.credit_notes.create({"invoice": renewal, "lines": [credit]})
    api.credit_notes.void_credit_note(note.id)
    api.invoices.void_invoice(renewal)
    api.subscriptions.cancel(subscription)
    sim.deliver_all()
    simulated = next(event for event in inbox if event["type"] == recorded["type"])
    assert differences(recorded, simulated) == []
    assert "parent" not in simulated["data"]["object"]


@pytest.mark.parametrize("name", ["invoice_payment_failed", "invoice_upcoming"])
def test_current_events_have_the_recorded_shapes(sim, samples, name):
    subscription = subscribe_with_tax(sim)
    sim.set_card(sim.subscription(subscription)["customer"], "declining")
    sim.advance_to(at(2, 2))
    [event] = sim.events(name.replace("_", ".", 1))
    recorded = recording(samples, f"basil.data.{name}")
    assert differences(recorded["object"], event["data"]["object"]) == []


@cache
def sdk_parameter_types():
    """For each endpoint, the name of its TypedDict and the folder of the SDK that defines it."""
    call = re.compile(
        r'    def \w+\(.*?params: (?:Optional\[\s*)?"(\w+)".*?'
        r'self\._request\(\s*"(\w+)",\s*"(/v1/[^"]+)"',
        re.DOTALL,
    )
    types = {}
    for folder in ("", "billing_portal", "checkout", "tax", "test_helpers"):
        for service in (SDK / folder).glob("_*_service.py"):
            for name, method, path in call.findall(service.read_text()):
                types[without_names(f"{method.upper()} {path}")] = (folder, name)
    return types


def without_names(endpoint):
    return re.sub(r"\{\w+\}", "{}", endpoint)


def typed_dicts(folder, name):
    module = re.sub(r"(?=[A-Z])", "_", name).lower()
    tree = ast.parse((SDK / "params" / folder / f"{module}.py").read_text())
    return {
        node.name: {
            field.target.id: ast.unparse(field.annotation)
            for field in node.body
            if isinstance(field, ast.AnnAssign)
        }
        for node in tree.body
        if isinstance(node, ast.ClassDef)
    }


def mismatches(schema, name, classes):
    found = []
    for parameter_name, parameter in schema.items():
        annotation = classes[name].get(parameter_name)
        if annotation is None:
            found.append(f"{name}.{parameter_name} is unknown to the SDK")
        elif parameter.is_list != ("List[" in annotation):
            found.append(f"{name}.{parameter_name} is {annotation}")
        elif parameter.children:
            [nested] = {word for word in re.findall(r"\w+", annotation) if word in classes}
            found += mismatches(parameter.children, nested, classes)
    for parameter_name, annotation in classes[name].items():
        required = parameter_name in schema and schema[parameter_name].required
        if "NotRequired" not in annotation and not required:
            found.append(f"{name}.{parameter_name} is required by the SDK")
    return found


@pytest.mark.parametrize("route", ALL_ROUTES, ids=lambda route: route.name)
def test_accepted_parameters_are_those_of_the_sdk(route):
    folder, name = sdk_parameter_types()[without_names(route.name)]
    assert mismatches(route.schema, name, typed_dicts(folder, name)) == []
