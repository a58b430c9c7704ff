"""Usage is invoiced early, on demand or at a threshold. It changes nothing that is owed."""

from onerater.changes.thresholds import SpendThreshold, set_threshold
from onerater.early.invoicing import invoice_usage
from tests.simulation.our_steps import move_to_card, move_to_transfer
from tests.simulation.prepaid_steps import give


def invoice_early(world, account):
    """A move may follow, with credit that outlasts it, so that the other rater takes over both."""
    account.is_invoiced_early = True
    is_ours = account.is_billed_by("us", world.now)
    then_moves = world.random.random() < (0.6 if is_ours else 0.3)
    if then_moves and world.random.random() < 0.5:
        give(world, account, 500_000, 0, world.now)
    if world.insist(invoice_usage, account.name):
        world.did("early invoice asked for", account.name)
    if then_moves and is_ours:
        move_to_card(world, account)
    elif then_moves and account.is_billed_by("stripe", world.now):
        move_to_transfer(world, account)


def set_spend_threshold(world, account):
    account.is_invoiced_early = True
    request = SpendThreshold(amount=account.money(world.random.choice([100, 100, 5000])))
    if world.insist(set_threshold, account.name, request):
        world.did("spend threshold", f"{account.name}: {request}")
