"""What Stripe has told us, and putting right what it has not."""

from starlette.responses import Response

from onerater.console import formats
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.rendering import ROOT, address
from onerater.core.activity import record_activity
from onerater.core.engine import Engine
from onerater.core.transactions import Kind
from onerater.errors import RefusedError
from onerater.findings.wording import counted
from onerater.invoices.views import get_invoice
from onerater.jobs.figures import figures_job, read_stored
from onerater.jobs.runner import start_job
from onerater.moves.cards import use_collected_cards
from onerater.pauses.leaps import confirm_clock
from onerater.pauses.restores import confirm_restore
from onerater.restore.stripe_usage import Restored, adopt_tags, release_usage
from onerater.stripe.handover.reoffer import Reoffered, reoffer_usage
from onerater.stripe.store.stripe_webhooks import WebhookState
from onerater.stripe_sync.reconcile import ReconcileResult, reconcile
from onerater.stripe_sync.webhooks import list_webhooks

_RECONCILE = "reconcile"
_VIEWS: dict[str, WebhookState | None] = {
    "All": None,
    "Failed": "failed",
    "Unusable": "unusable",
    "Done": "done",
    "Ignored": "ignored",
}


@page("/webhooks", "webhooks")
def webhooks(visit: Visit) -> Response:
    engine, state = visit.engine, visit.choice("view", _VIEWS)
    return visit.show(
        "webhooks",
        views=_VIEWS,
        found=list_webhooks(engine, state=state, after=visit.option("after"), limit=PAGE_SIZE),
        reconciled=read_stored(engine, _RECONCILE, ReconcileResult),
    )


@form("/reconcile", "webhooks", kind=Kind.REPEATABLE)
def catch_up(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        def run(engine: Engine) -> ReconcileResult:
            result = reconcile(engine, full="full" in typed)
            use_collected_cards(engine)
            return result

        with visit.engine.db.connection() as connection:
            record_activity(connection, visit.engine, "reconciliation started", "stripe")
        start_job(visit.engine, figures_job(_RECONCILE, run))
        return Done("")

    label = "Read everything, not only what changed lately"
    fields = [Field("full", label, "checkbox", visit.option("full"))]
    about = "It reads from Stripe whatever lost webhooks would have told us."
    return Form("Catch up with Stripe", "Catch up", address("/webhooks"), act, fields, about=about)


@form("/invoice/reoffer", "invoices", kind=Kind.STRIPE)
def reoffer(visit: Visit) -> Form:
    def offer() -> str:
        return _where_it_goes(reoffer_usage(visit.engine, visit.argument()))

    return Form(
        f"Bill the usage of {get_invoice(visit.engine, visit.argument()).number} again",
        "Bill again",
        ROOT,
        lambda typed: Done(offer()),
        preview=lambda typed: Panel("sentence", offer()),
    )


def _where_it_goes(offered: Reoffered) -> str:
    where = "a credit note" if offered.amount.startswith("-") else "the next invoice"
    return f"{formats.money(offered.amount, offered.currency)} goes on {where}."


@form("/restore/adopt", "webhooks", kind=Kind.REPEATABLE)
def adopt(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        restored = _unless_refused(adopt_tags(visit.engine, [visit.argument()]))
        return Done(f"Counted {counted(restored.measurements, 'line')} as billed.")

    about = "Stripe has usage lines that a restored backup lacks. They will not be billed again."
    return Form(f"Adopt the lines of {visit.argument()}", "Adopt", ROOT, act, about=about)


@form("/restore/release", "webhooks", kind=Kind.REPEATABLE)
def release(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        names, credits = [visit.argument()], "credit_missing" in typed
        _unless_refused(release_usage(visit.engine, names, credit_missing=credits))
        return Done("Its usage is rated again.")

    fields = [Field("credit_missing", "Credit the usage whose events are lost", "checkbox")]
    about = "Do this once the events that the restore lost have been sent again."
    return Form(f"Rate {visit.argument()} again", "Release usage", ROOT, act, fields, about=about)


@form("/restore/confirm", "home")
def confirm(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        was_paused = confirm_restore(visit.engine)
        return Done("Billing and mail go on." if was_paused else "Billing was not paused.")

    label = "Whoever restored the database says that nothing was lost, or that it is all back"
    fields = [Field("is_whole", label, "checkbox", is_required=True)]
    about = "An invoice that the database has forgotten would be raised and sent a second time."
    title = "Resume billing after a restore"
    return Form(title, "Resume billing", ROOT, act, fields, about=about, is_destructive=True)


@form("/clock/confirm", "home")
def confirm_the_date(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        was_paused = confirm_clock(visit.engine)
        return Done("Billing and mail go on." if was_paused else "Billing was not paused.")

    label = f"It really is {visit.engine.now():%d %B %Y, %H:%M} in UTC"
    fields = [Field("is_right", label, "checkbox", is_required=True)]
    about = "Everything that is due by then will be invoiced and sent."
    title = "Resume billing after the clock has leapt"
    return Form(title, "Resume billing", ROOT, act, fields, about=about, is_destructive=True)


def _unless_refused(restored: Restored) -> Restored:
    if restored.refused:
        raise RefusedError(" ".join(restored.refused.values()))
    return restored
