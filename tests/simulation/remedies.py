"""The operator, who acts only on a finding and does only what its remedy says."""

from contextlib import suppress

from onerater.changes.holds import release_subscription
from onerater.moves.calling_off import call_off_move
from onerater.moves.cards import start_card_collection
from onerater.moves.to_stripe import move_to_stripe
from onerater.sandbox.simulator import Refusal
from onerater.stripe.handover.reoffer import reoffer_usage
from onerater.stripe_sync.reconcile import reconcile
from tests.simulation.accounts import apply_plans, observe
from tests.simulation.billed import listed
from tests.simulation.controls import approve
from tests.simulation.our_steps import TO_STRIPE, WITH_CARD, call_off


def open_findings(world):
    return world.books.sql("SELECT * FROM findings WHERE cleared_at IS NULL ORDER BY kind, id")


def attend_to_findings(world):
    """Returns whether there was anything to do."""
    findings = [finding for finding in open_findings(world) if finding.kind in _REMEDIES]
    for finding in findings:
        world.did(f"finding {finding.kind}", finding.subscription)
        _REMEDIES[finding.kind](world, finding)
        observe(world)
    return bool(findings)


def _reoffer(world, finding):
    invoice = finding.remedy.rpartition("onerater stripe reoffer ")[2]
    world.insist(reoffer_usage, invoice, logged_as="usage offered again")


def _finalise(world, finding):
    world.sim.allow_finalization(finding.subject)
    with suppress(Refusal):
        # A usage-only invoice is left for the product to finalise, so that nobody covers for it.
        if (invoice := world.sim.invoice(finding.subject))["billing_reason"] != "manual":
            world.sim.request("POST", f"/v1/invoices/{invoice['id']}/pay")


def _delete_stray_item(world, finding):
    for item in listed(world, "/v1/invoiceitems", pending=True):
        if item["metadata"].get("onerater_measurement") == finding.subject:
            world.sim.request("DELETE", f"/v1/invoiceitems/{item['id']}")
    world.insist(reconcile, attempts=1)


def _name_metered_price(world, finding):
    world.names_metered_price = True
    apply_plans(world, world.model.catalogs[-1][1])


def _retry_or_take_back(world, finding):
    account = world.accounts[finding.subscription]
    if account.move != "to stripe":
        return
    if world.random.random() < 0.7:
        world.insist(move_to_stripe, account.name, TO_STRIPE, attempts=1)
        return
    call_off(world, account)


def _accept_differences(world, finding):
    if "in arrears" in finding.cause or "inside the period" in finding.cause:
        if world.insist(
            call_off_move, finding.subscription, logged_as="move called off", attempts=1
        ):
            world.accounts[finding.subscription].move = None
        return
    if "needs approval" in finding.cause:
        approve(world, world.accounts[finding.subscription])
    world.insist(start_card_collection, finding.subscription, WITH_CARD, attempts=1)


def _release(world, finding):
    if "behind" in finding.cause:
        world.insist(release_subscription, finding.subscription)


_REMEDIES = {
    "stripe_usage_voided": _reoffer,
    "stripe_draft_overdue": _finalise,
    "stripe_finalization_failed": _finalise,
    "stripe_item_strayed": _delete_stray_item,
    "stripe_usage_held": _name_metered_price,
    "stripe_move_unfinished": _retry_or_take_back,
    "stripe_card_unused": _accept_differences,
    "stripe_credit_unanswered": _reoffer,
    "set_aside": _release,
}
