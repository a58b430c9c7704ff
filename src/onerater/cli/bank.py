"""`onerater bank`."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onerater.bank import mappings, matching
from onerater.bank.importing import ImportResult, import_statement
from onerater.bank.readers import FILE_BYTES_MAX, CsvMapping, MappingNeededError, read_statements
from onerater.bank.states import State
from onerater.bank.suggestions import Suggestion, suggest, suggest_for_each
from onerater.bank.views import EntryFilter, EntryView, all_entries, get_entry, list_entries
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
from onerater.cli.receivables import CreditTo, Invoices, went_to, with_amounts
from onerater.errors import InvalidInputError
from onerater.inputs import parse_input

_Date = Annotated[str | None, typer.Option(metavar="YYYY-MM-DD")]
_ENTRY_FIELDS = ["id", "date", "amount", "currency", "state", "invoices", "counterparty", "text"]
_ENTRIES_SHOWN = 5


@command("bank import")
def import_(
    file: Path,
    account: Annotated[str | None, typer.Option(help="CSV: your name for the account.")] = None,
    currency: Annotated[str | None, typer.Option(help="CSV: if the file lacks it.")] = None,
    set_: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="CSV: as in date_column=Booked."),
    ] = None,
    preview: Preview = False,
    as_json: AsJson = False,
) -> None:
    """Read a camt, MT940 or CSV statement, and match what is certain."""
    engine, data = open_engine(), read_file(file, FILE_BYTES_MAX)
    changes = given(currency=currency) | dict(map(_mapping_field, set_ or ()))
    if changes and not account:
        raise InvalidInputError("--currency and --set change an account's mapping: add --account.")
    mapping = mappings.new_mapping(engine, data, account, changes) if account else None
    try:
        result = import_statement(engine, data, account=account, mapping=mapping, dry_run=preview)
    except MappingNeededError:
        raise InvalidInputError(
            "The file is CSV, and no saved mapping fits it. See how its columns would be read, "
            "then run the same without --preview:\n"
            f"  onerater bank import {shlex.quote(str(file))} "
            "--account NAME --currency CODE --preview"
        ) from None
    if as_json:
        print_json(result)
    else:
        if mapping:
            _print_reading(data, mapping)
        _print_result(result, preview)
    for warning in result.warnings:
        warn(f"Warning: {warning}")
    if result.findings:
        warn("Some transfers name Stripe's invoices; see: onerater findings list")
        exit_with_findings()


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
        entries = list_entries(engine, EntryFilter(waiting=True, direction="in")).items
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
    as_json: AsJson = False,
) -> None:
    """Put an entry on invoices or a customer's credit, or link it to a payment."""
    fields = given(customer=customer, payment=payment, invoices=with_amounts("invoice", invoices))
    request = parse_input(matching.Match, fields)
    _print_entry(matching.match_entry(open_engine(), entry, request), as_json)


@command("bank undo")
def undo(entry: int, as_json: AsJson = False) -> None:
    """Make a matched or ignored entry unmatched again."""
    _print_entry(matching.undo_entry(open_engine(), entry), as_json)


@command("bank ignore")
def ignore(entries: list[int], reason: str | None = None, as_json: AsJson = False) -> None:
    """Set aside entries that are no customer's payment: payouts, fees, repeats."""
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
    """Lists are separated by commas, a column may be a position, and no value clears a field."""
    name, has_value, value = text.partition("=")
    if not has_value:
        raise InvalidInputError(f"Write --set FIELD=VALUE, not {text!r}.")

    def read(part: str) -> str | int:
        return int(part) if "_column" in name and part.isdecimal() else part

    if name.endswith(("_columns", "_values")):
        return name, [read(part.strip()) for part in value.split(",") if part.strip()]
    return name, read(value) if value else None


def _print_reading(data: bytes, mapping: CsvMapping) -> None:
    print_fields(mapping.model_dump(exclude_defaults=True))
    say("\nIt begins as below. Correct a field with --set, as in --set date_column=Booked.")
    entries = [entry for each in read_statements(data, mapping) for entry in each.entries]
    for entry in entries[:_ENTRIES_SHOWN]:
        shown = (entry.booking_date, entry.amount, entry.currency, entry.counterparty, entry.text)
        say("  " + "  ".join(map(plain, shown)))
    say()


def _print_result(result: ImportResult, preview: bool) -> None:
    say(f"{result.added} new entries, {result.known} known, {result.not_booked} not booked yet.")
    for total in result.totals:
        say(f"{total.currency}: {total.money_in} in, {total.money_out} out.")
    say(
        f"{result.matched} matched, {result.unmatched} unmatched, {result.ignored} cancelled out, "
        f"{result.suspected_repeats} suspected repeats."
    )
    if preview:
        say("This was a preview; nothing is stored.")
    elif result.unmatched or result.suspected_repeats:
        say("Next: onerater bank suggestions")


def _accepting(entry: int, suggestion: Suggestion) -> str:
    match = suggestion.match
    words = [share.invoice for share in match.invoices]
    if match.payment:
        words += ["--payment", str(match.payment)]
    elif match.customer:
        words += ["--customer", match.customer]
    return f"onerater bank match {entry} {shlex.join(words)}"


def _print_entry(entry: EntryView, as_json: bool) -> None:
    if as_json:
        print_json(entry)
        return
    where = f": {went_to(entry.allocations)}" if entry.allocations else ""
    say(f"Entry {entry.id} is {entry.state}{where}.")
