"""`onerater bank`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onerater.bank import mappings, matching
from onerater.bank.importing import ImportResult, UnprovenError, import_statement
from onerater.bank.imports import list_imports, take_back_import
from onerater.bank.readers import FILE_BYTES_MAX, MappingNeededError
from onerater.bank.suggestions import Suggestion, suggest, suggest_for_each
from onerater.bank.views import (
    EntryFilter,
    EntryView,
    Movement,
    all_entries,
    get_entry,
    oldest_waiting,
)
from onerater.cli.frame import (
    AsJson,
    Preview,
    command,
    exit_with_findings,
    given,
    open_engine,
    read_file,
)
from onerater.cli.output import plain, print_fields, print_json, print_list, say, warn
from onerater.cli.previews import Confirm, run
from onerater.cli.receivables import BookFees, CreditTo, Invoices, Settles, went_to, with_amounts
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError
from onerater.receivables.store.bank_entries import State

_Date = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD")]
_ENTRY_FIELDS = ["id", "date", "amount", "currency", "state", "invoices", "counterparty", "text"]
_IMPORTS_SHOWN = 1000


@command("bank import")
def import_(
    file: Path,
    account: Annotated[str | None, typer.Option(help="CSV: your name for the account.")] = None,
    currency: Annotated[str | None, typer.Option(help="CSV: if the file lacks it.")] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="CSV: as in date_column=Booked."),
    ] = None,
    accept_guess: Annotated[
        bool, typer.Option("--accept-guess", help="CSV: the columns are as it guessed.")
    ] = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Read a camt, MT940, OFX, CSV or XLSX statement, or a ZIP, and match what is certain."""
    data = read_file(file, FILE_BYTES_MAX)
    changes = given(currency=currency) | dict(map(_mapping_field, set_ or ()))
    if changes and not account:
        raise InvalidInputError("--currency and --set change an account's mapping: add --account.")
    # A preview shows the guess, so confirming one accepts it.
    accept_guess = accept_guess or preview or confirm is not None
    try:
        result = run(
            lambda engine: import_statement(
                engine, data, account=account, changes=changes, accept_guess=accept_guess
            ),
            preview,
            confirm,
        )
    except UnprovenError as error:
        if not as_json:
            _print_reading(error.result)
        raise InvalidInputError(
            "Nothing was stored, as the file does not prove how to read it. "
            f"{' '.join(error.result.doubts)} If the guess is right, run the same again with "
            "--accept-guess; if not, correct it with --set FIELD=VALUE."
        ) from None
    except MappingNeededError as error:
        options = "--set FIELD=COLUMN" if account else ""
        raise InvalidInputError(
            f"{error}\n  onerater bank import {shlex.quote(str(file))} "
            f"--account {shlex.quote(account or 'NAME')} --currency CODE {options}".rstrip()
        ) from None
    if as_json:
        print_json(result)
    else:
        if result.mapping and account:
            _print_reading(result)
        for doubt in result.doubts:
            say(plain(f"Not proven: {doubt}"))
        _print_result(result, preview)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if result.findings:
        warn("Some transfers name Stripe's invoices; see: onerater findings list")
        exit_with_findings()


@command("bank imports")
def imports(as_json: AsJson = False) -> None:
    """List the latest 1,000 imports, newest first."""
    found = list_imports(open_engine(), limit=_IMPORTS_SHOWN).items
    fields = ["id", "imported_at", "accounts", "first_day", "last_day", "added", "taken_back_at"]
    print_list(found, fields, as_json, right=["id", "added"], empty="Nothing was imported yet.")


@command("bank take-back")
def take_back(
    import_id: Annotated[int, typer.Argument(metavar="IMPORT", help="As `bank imports` has it.")],
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Remove an import's entries, and undo the payments that were made from them."""
    result = run(lambda engine: take_back_import(engine, import_id), preview, confirm)
    if as_json:
        print_json(result)
        return
    say(f"{result.removed} entries removed.")
    _print_totals(result.totals)
    if result.kept:
        say(f"{result.kept} stay, as import {', '.join(map(str, result.kept_by))} shows them too.")
    for each in result.changes:
        what = f"Due on {each.invoice}" if each.invoice else f"Credit of {each.customer}"
        say(plain(f"{what}: {each.before} -> {each.after} {each.currency}"))
    for account in result.forgotten_mappings:
        say(plain(f"The mapping of {account} is forgotten."))
    if preview:
        say("This was a preview; nothing is changed.")


@command("bank list")
def list_(
    state: State | None = None,
    waiting: Annotated[bool, typer.Option("--waiting", help="Those that need a person.")] = False,
    direction: Literal["in", "out"] | None = None,
    account: str | None = None,
    booked_from: _Date = None,
    booked_before: _Date = None,
    search: Annotated[str | None, typer.Option(help="Part of the payer's name or text.")] = None,
    as_json: AsJson = False,
) -> None:
    """List booked entries, oldest first; money in is positive."""
    fields = given(state=state, waiting=waiting, direction=direction, account=account)
    fields |= given(booked_from=booked_from, booked_before=booked_before, search=search)
    entries = all_entries(open_engine(), parse_input(EntryFilter, fields))
    print_list(entries, _ENTRY_FIELDS, as_json, right=["id", "amount"], empty="No entries.")


@command("bank suggestions")
def suggestions(
    entry: Annotated[int | None, typer.Argument(help="By default, the 100 oldest waiting.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what waiting entries may be for, and the command that accepts each guess."""
    engine = open_engine()
    if entry is None:
        entries = oldest_waiting(engine)
        found = suggest_for_each(engine, [each.id for each in entries])
    else:
        entries, found = [get_entry(engine, entry)], {entry: suggest(engine, entry)}
    if as_json:
        print_json({"entry": each, "suggestions": found[each.id]} for each in entries)
        return
    for each in entries:
        say(plain(f"{each.id}  {each.date}  {each.amount} {each.currency}  {each.counterparty}"))
        for line in filter(None, (each.text, each.note)):
            say(f"  {plain(line)}")
        for suggestion in found[each.id]:
            say(plain(f"    {_accepting(each.id, suggestion)}  # {'; '.join(suggestion.reasons)}"))
    if not entries:
        say("No money is waiting to be placed.")


@command("bank match")
def match(
    entry: int,
    invoices: Invoices = None,
    customer: CreditTo = None,
    payment: Annotated[
        int | None, typer.Option(help="One recorded by hand that it shows, or one it takes back.")
    ] = None,
    payout: Annotated[
        str | None, typer.Option(help="Stripe's payout that it shows, as in po_123.")
    ] = None,
    separate: Annotated[
        bool, typer.Option("--separate", help="It is not the like payment recorded by hand.")
    ] = False,
    settles: Settles = None,
    bank_fees: BookFees = False,
    preview: Preview = False,
    confirm: Confirm = None,
    as_json: AsJson = False,
) -> None:
    """Put an entry on invoices or a customer's credit, or link it to a payment or payout."""
    fields = given(
        customer=customer,
        payment=payment,
        payout=payout,
        invoices=with_amounts("invoice", invoices),
    )
    fields |= given(is_separate=separate, settles=settles, bank_fees=bank_fees)
    request = parse_input(matching.Match, fields)
    matched = run(lambda engine: matching.match_entry(engine, entry, request), preview, confirm)
    _print_entry(matched, as_json)


@command("bank undo")
def undo(entry: int, as_json: AsJson = False) -> None:
    """Make a matched or ignored entry unmatched again."""
    _print_entry(matching.undo_entry(open_engine(), entry), as_json)


@command("bank ignore")
def ignore(entries: list[int], reason: str | None = None, as_json: AsJson = False) -> None:
    """Set aside entries that are no customer's payment: fees, our own bills, repeats."""
    request = parse_input(matching.Ignore, given(entries=entries, reason=reason))
    print_list(matching.ignore_entries(open_engine(), request), _ENTRY_FIELDS, as_json)


@command("bank mapping")
def mapping_(
    forget: Annotated[str | None, typer.Option(metavar="ACCOUNT")] = None, as_json: AsJson = False
) -> None:
    """Show the saved CSV mappings. `bank import --account` saves and changes them."""
    if forget:
        mappings.forget_mapping(open_engine(), forget)
    saved = mappings.list_mappings(open_engine())
    if as_json:
        print_json(saved)
        return
    for mapping in saved:
        print_fields(mapping.model_dump(exclude_defaults=True))
        say()
    if not saved:
        say("No mapping is saved.")


def _mapping_field(text: str) -> tuple[str, Any]:
    """Reads FIELD=VALUE.

    Lists are separated by commas, a column may be a position, and no value clears a field.
    """
    name, has_value, value = text.partition("=")
    if not has_value:
        raise InvalidInputError(f"Write --set FIELD=VALUE, not {text!r}.")

    def read(part: str) -> str | int:
        return int(part) if "_column" in name and part.isdecimal() else part

    if name.endswith(("_columns", "_values")):
        return name, [read(part.strip()) for part in value.split(",") if part.strip()]
    return name, read(value) if value else None


def _print_reading(result: ImportResult) -> None:
    print_fields(result.mapping or {})
    if result.first_entries:
        say("\nIt begins as below. Correct a field with --set, as in --set date_column=Booked.")
    for entry in result.first_entries:
        say("  " + "  ".join(plain(value) for _, value in entry))
    say()


def _print_totals(totals: list[Movement]) -> None:
    for total in totals:
        say(f"{total.currency}: {total.money_in} in, {total.money_out} out.")


def _print_result(result: ImportResult, preview: bool) -> None:
    say(f"{result.added} new entries, {result.known} known, {result.not_booked} not booked yet.")
    _print_totals(result.totals)
    say(
        f"{result.matched} matched, {result.unmatched} unmatched, {result.ignored} cancelled out, "
        f"{result.suspected_repeats} suspected repeats."
    )
    if preview:
        say("This was a preview; nothing is stored.")
        return
    if result.added:
        say(f"To undo all of it: onerater bank take-back {result.import_id}")
    if result.unmatched or result.suspected_repeats:
        say("Next: onerater bank suggestions")


def _accepting(entry: int, suggestion: Suggestion) -> str:
    match = suggestion.match
    words = [share.invoice for share in match.invoices]
    if match.payment:
        words += ["--payment", str(match.payment)]
    elif match.payout:
        words += ["--payout", match.payout]
    elif match.customer:
        words += ["--customer", match.customer]
    if match.is_separate:
        words.append("--separate")
    if match.bank_fees:
        words.append("--bank-fees")
    return f"onerater bank match {entry} {shlex.join(words)}"


def _print_entry(entry: EntryView, as_json: bool) -> None:
    if as_json:
        print_json(entry)
        return
    where = f": {went_to(entry.allocations)}" if entry.allocations else ""
    where = f": payout {entry.payout}" if entry.payout else where
    say(f"Entry {entry.id} is {entry.state}{where}.")
