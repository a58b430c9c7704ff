"""Bank entries: working through suggestions, splitting, ignoring and undoing."""

from typing import Any

from starlette.responses import Response

from onerater.bank.imports import list_imports, take_back_import
from onerater.bank.matching import Ignore, Match, ignore_entries, match_entry, undo_entry
from onerater.bank.suggestions import suggest, suggest_for_each
from onerater.bank.views import EntryFilter, EntryView, get_entry, list_entries
from onerater.console import formats, queries
from onerater.console.fields import Field, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import PAGE_SIZE, Visit, page
from onerater.console.pages.payments import SETTLING_FIELDS, read_shares, share_fields
from onerater.console.rendering import address
from onerater.errors import InvalidInputError
from onerater.findings.wording import counted

_BACK = address("/bank")
# Each waiting entry is searched for suggestions.
_WAITING_PAGE_SIZE = 15
_VIEWS: dict[str, dict[str, Any]] = {
    "To match": {"waiting": True},
    "Matched": {"state": "matched", "newest_first": True},
    "Returned": {"state": "returned", "newest_first": True},
    "Ignored": {"state": "ignored", "newest_first": True},
    "All": {"newest_first": True},
}


@page("/bank", "bank")
def bank(visit: Visit) -> Response:
    engine = visit.engine
    which = Typed(visit.options).read(EntryFilter, **visit.choice("view", _VIEWS))
    if which.waiting:
        # That tab has no search box, so a search carried over to it could not be seen or cleared.
        which = EntryFilter(waiting=True)
    limit = _WAITING_PAGE_SIZE if which.waiting else PAGE_SIZE
    found = list_entries(engine, which, after=visit.option("after"), limit=limit)
    suggestions = suggest_for_each(engine, [e.id for e in found.items]) if which.waiting else {}
    customers = [each.customer for offered in suggestions.values() for each in offered]
    customers += [share.customer for entry in found.items for share in entry.allocations]
    return visit.show(
        "bank",
        found=found,
        views=_VIEWS,
        is_waiting=which.waiting,
        suggestions=suggestions,
        names=queries.customer_names(engine, customers),
    )


@form("/bank/accept", "bank")
def accept(visit: Visit) -> Form:
    """Accepts the match that was shown, which the form carries as the ranking may have changed."""
    entry = get_entry(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        try:
            match = Match.model_validate_json(typed["match"])
        except ValueError:
            raise InvalidInputError(
                "This suggestion cannot be read. Open the list again."
            ) from None
        return _matched(match_entry(visit.engine, entry.id, match))

    fields = [Field("match", "Suggestion", "hidden", is_required=True)]
    return Form("Accept a suggestion", "Accept", _BACK, act, fields, above=Panel("entry", entry))


@form("/bank/match", "bank")
def split(visit: Visit) -> Form:
    entry = get_entry(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        match = typed.read(Match, invoices=read_shares(typed))
        return _matched(match_entry(visit.engine, entry.id, match))

    if entry.amount.startswith("-"):
        about = "Money going out can be a refund of a customer's credit, or a debit by Stripe."
        fields = [Field("customer", "Customer id")]
    else:
        best = [
            invoice for each in suggest(visit.engine, entry.id)[:1] for invoice in each.invoices
        ]
        about, fields = "", share_fields(visit, [invoice.number for invoice in best])
        fields += SETTLING_FIELDS
    if visit.engine.settings.stripe_api_key:
        hint = "Only if it is Stripe's payout, which the bank may have converted or cut by a fee."
        fields.append(Field("payout", "Payout id", hint=hint))
    hint = "Only if a like payment was recorded by hand, and this is not it."
    fields.append(Field("is_separate", "It is a separate payment", "checkbox", hint=hint))
    above = Panel("entry", entry)
    return Form("Match or split", "Match", _BACK, act, fields, about=about, above=above)


@form("/bank/ignore", "bank")
def ignore(visit: Visit) -> Form:
    entry = get_entry(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        ignore_entries(visit.engine, typed.read(Ignore, entries=[entry.id]))
        return Done(f"Ignored {formats.money(entry.amount, entry.currency)}.")

    fields = [Field("reason", "Reason", hint="Such as a bank fee, or the rent.")]
    return Form("Ignore an entry", "Ignore", _BACK, act, fields, above=Panel("entry", entry))


@form("/bank/undo", "bank")
def undo(visit: Visit) -> Form:
    entry = get_entry(visit.engine, visit.number())

    def act(typed: Typed) -> Done:
        undo_entry(visit.engine, entry.id)
        return Done("The entry is waiting to be matched again.")

    about = "It goes back among those to match, and the invoices that it paid are open again."
    if entry.payout:
        about = "It goes back among those to match, and its payout counts as on its way again."
    return Form("Undo an entry", "Undo", _BACK, act, about=about, above=Panel("entry", entry))


@page("/bank/imports", "bank")
def imports(visit: Visit) -> Response:
    found = list_imports(visit.engine, after=visit.option("after"), limit=PAGE_SIZE)
    return visit.show("imports", found=found)


@form("/bank/take-back", "bank")
def take_back(visit: Visit) -> Form:
    import_id = visit.number()

    def act(typed: Typed) -> Done:
        removed = take_back_import(visit.engine, import_id).removed
        return Done(f"Took back the import, and removed {counted(removed, 'transaction')}.")

    return Form(
        "Take back an import",
        "Take back",
        address("/bank/imports"),
        act,
        preview=lambda typed: Panel("taken_back", take_back_import(visit.engine, import_id)),
        about="Its transactions are removed, and the payments made from them are undone. Payments "
        "that were recorded by hand stay.",
        is_destructive=True,
    )


def _matched(entry: EntryView) -> Done:
    paid = f" to {', '.join(entry.invoices)}" if entry.invoices else ""
    paid = " to Stripe's payout" if entry.payout else paid
    return Done(f"Matched {formats.money(entry.amount, entry.currency)}{paid}.")
