"""The seller's grace period and approval of invoices. Both delay billing, and change no amount."""

from datetime import timedelta
from typing import NamedTuple

from onerater.billing.sweep import sweep
from onerater.changes.approving import Approving, approve_invoice, get_approval
from tests.simulation.catalogs import cents_of, money


class Controls(NamedTuple):
    grace: timedelta = timedelta(0)
    # In cents, with tax.
    approval_above: int | None = None
    approval_change_percent: int | None = None

    def seller_toml(self, currencies):
        text = f"usage_grace_hours = {self.grace // timedelta(hours=1)}\n" * bool(self.grace)
        for currency in sorted(set(currencies)) if self.approval_above else ():
            text += f'approval.above.{currency} = "{money(self.approval_above, currency)}"\n'
        if self.approval_change_percent:
            text += f'approval.change_percent = "{self.approval_change_percent}"\n'
        return text


def random_controls(random):
    controls = Controls(timedelta(hours=random.choice([0, 0, 0, 0, 6, 48])))
    if random.random() < 0.3:
        above, percent = random.choice([8000, 20_000]), random.choice([None, 50])
        return controls._replace(approval_above=above, approval_change_percent=percent)
    return controls


def approve(world, account):
    """Approves whatever waits, at the amount shown, until the subscription is up to date."""
    while world.controls.approval_above and world.insist(get_approval, account.name):
        request = Approving(amount=world.result.amount)
        if world.insist(approve_invoice, account.name, request, logged_as="invoice approved"):
            world.did("invoice approved", f"{account.name}: {request.amount}")
        world.insist(sweep)


def bill_up_to_date(world, account):
    """Says whether all that has begun is billed, which a grace period may prevent."""
    world.insist(sweep)
    approve(world, account)
    return not is_in_grace(world, account.owes)


def is_in_grace(world, owes):
    since = world.now - world.controls.grace
    return any(
        period.stretch.rater == "us" and since < period.end <= world.now
        for period in world.model.periods(owes, world.now, of_usage=True)
    )


def broken_controls(world):
    if world.controls.grace:
        yield from _raised_in_grace(world)
    if world.controls.approval_above:
        yield from _raised_unapproved(world)


def _raised_in_grace(world):
    for number, name, waited in world.books.sql(
        "SELECT number, i.subscription, issued_at - max(period_end) AS waited"
        " FROM invoices i JOIN invoice_lines l ON l.invoice = i.id"
        " WHERE issuer = 'onerater' AND l.type = 'usage' GROUP BY i.id"
    ):
        account = world.accounts[name]
        if waited >= world.controls.grace:
            world.record.features["invoice after a grace period"] += 1
        # Asking for an invoice at once ends the wait, and so does a move.
        elif not (account.was_hurried or account.stripe_customer):
            yield f"grace: {number} was raised only {waited} after its period"


def _raised_unapproved(world):
    approvals = "SELECT detail ->> 'issued' AS issued FROM activity WHERE action = %s"
    issued = world.books.sql(approvals, ["invoice approved"])
    approved = {number for row in issued for number in row.issued.split(", ")}
    for number, total, currency in world.books.sql(
        "SELECT number, total, currency FROM invoices i"
        " WHERE issuer = 'onerater' AND kind = 'invoice' AND NOT EXISTS (SELECT FROM invoice_lines"
        "   WHERE invoice = i.id AND type IN ('reissued', 'prepaid_purchase'))"
    ):
        if cents_of(total, currency) > world.controls.approval_above and number not in approved:
            yield f"approval: {number} was issued for {total} without one"
