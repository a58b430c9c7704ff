"""Contracts: listed, downloaded, and entered or amended as a form."""

from collections.abc import Mapping
from typing import NamedTuple

from starlette.responses import PlainTextResponse, Response

from onerater.changes.contracts.amending import Consent
from onerater.changes.contracts.applying import ContractOutcome, apply_contract
from onerater.console import queries
from onerater.console.contracts.drafts import contract_draft, merge
from onerater.console.contracts.inherited import rows_to_keep
from onerater.console.contracts.inputs import select, tick
from onerater.console.contracts.layout import Offer, contract_groups
from onerater.console.contracts.reading import SET_ONCE, Keys, Reader
from onerater.console.fields import FieldError, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, attachment, page
from onerater.console.pages.item_fields import plan_choices
from onerater.console.pages.subscriptions import rest_of_term_field
from onerater.console.rendering import address
from onerater.console.rows import Draft, Group, Layout, Press, Row
from onerater.core.engine import Engine
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.contract_file import write_contract
from onerater.subscriptions.contract_views import (
    contract_seen,
    find_contract,
    get_contract,
    list_contracts,
)
from onerater.subscriptions.contract_wording import local_time
from onerater.subscriptions.customers import get_customer
from onerater.subscriptions.store.customers import lock_customer
from onerater.subscriptions.store.subscriptions.reads import subscription_exists
from onerater.subscriptions.views import SubscriptionView, agreed_terms, get_subscription

_NOTICES = {
    "created": "The contract is entered. Its invoices are raised as they fall due.",
    "amended": "The contract is saved.",
    "unchanged": "The contract is as it was.",
}
_TAKEN = "A subscription has this id. Choose another, or open that one to give it a contract."


@page("/contracts", "subscriptions")
def contracts(visit: Visit) -> Response:
    found = list_contracts(visit.engine, after=visit.option("after"), limit=PAGE_SIZE)
    names = queries.customer_names(visit.engine, (each.customer for each in found.items))
    return visit.show("contracts", found=found, names=names)


@page("/contract/file", "subscriptions")
def file(visit: Visit) -> Response:
    shown = get_contract(visit.engine, visit.argument())
    headers = attachment(f"{shown.subscription}.toml")
    return PlainTextResponse(write_contract(shown.file), 200, headers, "application/toml")


@form("/contract/new", "subscriptions")
def new_contract(visit: Visit) -> Form:
    engine = visit.engine
    customer = get_customer(engine, visit.argument("customer"))
    draft, focus = _as_sent(visit, Draft(rows={"phases": [Draft()]}))
    layout = Layout(contract_groups(Row(draft), _offer(engine, draft, None)), focus)
    entering = _Entering(engine, draft, {"customer": customer.id}, None)
    return Form(
        f"New contract for {customer.name}",
        "Create subscription",
        address("/customer", id=customer.id),
        entering.act,
        layout.fields(),
        entering.preview,
        "It creates a subscription that is paid by bank transfer. Amounts are net of tax, and "
        f"days are those of {customer.timezone}.",
        layout=layout,
    )


@form("/subscription/contract", "subscriptions")
def amendment(visit: Visit) -> Form:
    engine = visit.engine
    shown = get_subscription(engine, visit.argument())
    stored = find_contract(engine, shown.id)
    first = Draft({"start": local_time(shown.current_period_end, shown.timezone)})
    current = contract_draft(stored.file) if stored else Draft(rows={"phases": [first]})
    written = stored.file.as_written() if stored else {}
    fixed = {key: written.get(key) for key in SET_ONCE}
    fixed |= {"subscription": shown.id, "customer": shown.customer}
    subject, version = contract_seen(shown.id, stored.version if stored else None)
    about = f"Amounts are in {shown.currency}, net of tax. Days are those of {shown.timezone}."
    if shown.stripe_sub_id:
        about += " Stripe bills its fees, so set plan, seats and their discounts there."
    if stored:
        about = f"To change the terms from some day on, add a later phase. {about}"

    def filled_with(draft: Draft, focus: str | None) -> Form:
        def afresh(opened: Mapping[str, str]) -> tuple[Form, str]:
            merged = merge(Draft.sent(opened), draft, current)
            return filled_with(merged.draft, None), merged.advice

        groups = contract_groups(Row(draft), _offer(engine, draft, shown))
        layout = Layout([*groups, _consent(engine, Row(draft), shown.id)], focus)
        entering = _Entering(engine, draft, fixed, stored.file if stored else None)
        return Form(
            f"{'Amend the contract of' if stored else 'Contract for'} {shown.id}",
            "Save contract",
            address("/subscription", id=shown.id),
            entering.act,
            layout.fields(),
            entering.preview,
            about,
            edits={subject: version, f"subscription:{shown.id}": agreed_terms(shown)},
            layout=layout,
            afresh=afresh,
        )

    return filled_with(*_as_sent(visit, current))


class _Entering(NamedTuple):
    engine: Engine
    draft: Draft
    # The keys that the form has no field for.
    fixed: Keys
    stored: Contract | None

    def preview(self, typed: Typed) -> Panel:
        return Panel("contract", self._apply(typed))

    def act(self, typed: Typed) -> Done:
        outcome = self._apply(typed)
        return Done(_NOTICES[outcome.effect], address("/subscription", id=outcome.subscription.id))

    def _apply(self, typed: Typed) -> ContractOutcome:
        reader = Reader(self.stored)
        contract = reader.contract(Row(self.draft), self.fixed)
        consent = typed.read(Consent, correct="correct" in typed)
        if "subscription" not in self.fixed:
            self._refuse_known(contract)
        with reader.blame.placing_refusals():
            return apply_contract(self.engine, contract, consent)

    def _refuse_known(self, contract: Contract) -> None:
        """Keeps a new contract from amending a subscription that happens to have its id."""
        with self.engine.db.connection() as connection:
            # Until the form's transaction ends, nobody else gives this customer a contract.
            lock_customer(connection, contract.customer)
            if subscription_exists(connection, contract.subscription):
                raise FieldError({"subscription": _TAKEN})


def _as_sent(visit: Visit, otherwise: Draft) -> tuple[Draft, str | None]:
    """Returns what the form holds after the button that was pressed, and where to go on."""
    draft = Draft.sent(visit.form)
    if "phases" not in draft.rows:
        return otherwise, None
    press = Press.of(visit.form.get("step"), draft)
    return draft, press and press.carry_out(rows_to_keep(press, Row(draft)))


def _offer(engine: Engine, draft: Draft, subscription: SubscriptionView | None) -> Offer:
    currency = subscription.currency if subscription else None
    first = next(iter(draft.rows.get("phases", ())), Draft())
    plan = queries.plans_on_sale(engine).get(first.values.get("plan", ""))
    return Offer(
        plan_choices(engine, currency),
        {name: addon.name or name for name, addon in queries.addons_on_sale(engine).items()},
        queries.meters(engine),
        currency or draft.values.get("currency") or (plan.currency if plan else ""),
        subscription,
    )


def _consent(engine: Engine, row: Row, subscription_id: str) -> Group:
    hint = "The difference goes on the next invoice, and the preview shows it."
    items = [tick(row, "correct", "Reprice time that is billed already", hint=hint)]
    items += [
        select(
            row,
            each.name,
            each.label,
            {**each.choices, "": "It is not affected"},
            hint=each.hint,
            width=6,
        )
        for each in rest_of_term_field(engine, subscription_id)
    ]
    return Group("If this changes what is billed or committed", "consent", items, "card")
