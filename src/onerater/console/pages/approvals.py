"""Approving an invoice that the sweep has set aside."""

from onerater.audit.derived_findings import refresh_findings
from onerater.changes.approving import ApprovalView, Approving, approve_invoice, get_approval
from onerater.console.fields import Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import Visit
from onerater.console.rendering import address
from onerater.core.inputs import parse_input
from onerater.core.transactions import afterwards
from onerater.subscriptions.views import get_subscription


@form("/subscription/approve", "subscriptions")
def approve(visit: Visit) -> Form:
    engine, shown = visit.engine, get_subscription(visit.engine, visit.argument())

    def run() -> ApprovalView:
        # Confirming the preview is what refuses any amount but the one that was seen.
        amount = get_approval(engine, shown.id).amount
        return approve_invoice(engine, shown.id, parse_input(Approving, {"amount": amount}))

    def act(typed: Typed) -> Done:
        issued = run().issued
        afterwards(engine, lambda: refresh_findings(engine))
        return Done(f"Issued {', '.join(issued) or 'nothing'}.")

    def preview(typed: Typed) -> Panel:
        return Panel("approval", {"approval": run(), "zone": shown.timezone})

    title, back = f"Approve the invoice of {shown.id}", address("/subscription", id=shown.id)
    about = shown.set_aside_reason or ""
    return Form(title, "Approve and issue", back, act, preview=preview, about=about)
