"""Bank statements, their entries and what each is for."""

from typing import Annotated

from fastapi import Query

from onerater.api.frame import (
    Acting,
    After,
    Limit,
    Performing,
    Upload,
    accepts,
    commits,
    file_body,
    new_router,
    rewound,
)
from onerater.bank import importing, imports, mappings, matching, views
from onerater.bank.readers import FILE_BYTES_MAX, CsvMapping, CsvPreview, preview_csv
from onerater.bank.readers.csv.mapping import Encoding
from onerater.bank.suggestions import Suggestion, suggest
from onerater.bank.views import EntryFilter, EntryView
from onerater.core.inputs import parse_input
from onerater.core.paging import Page
from onerater.core.transactions import Kind
from onerater.web.bodies import check_storable, decode_json

router = new_router("bank")


class EntryQuery(EntryFilter):
    after: After = None
    limit: Limit = 100


@router.post("/bank/statements", openapi_extra=file_body())
@accepts(FILE_BYTES_MAX)
def import_statement(
    run: Performing,
    file: Upload,
    account: Annotated[str | None, Query(description="CSV: your name for the account.")] = None,
    currency: Annotated[str | None, Query(description="CSV: if the file lacks it.")] = None,
    mapping: Annotated[str | None, Query(description="CSV: one to use and save, as JSON.")] = None,
    accept_guess: Annotated[bool, Query(description="CSV: the columns are as guessed.")] = False,
) -> importing.ImportResult:
    """Imports the body: a camt, MT940, OFX, CSV or XLSX file, or a ZIP of camt files."""
    fields = decode_json(mapping.encode()) if mapping else None
    check_storable(fields)
    given = None if fields is None else parse_input(CsvMapping, fields)
    return run(
        lambda engine: importing.import_statement(
            engine,
            rewound(file).read(),
            account=account,
            changes={"currency": currency} if currency else {},
            mapping=given,
            # A preview shows the guess, so confirming one accepts it.
            accept_guess=accept_guess or run.preview or run.confirm is not None,
        )
    )


@router.get("/bank/imports")
def list_bank_imports(
    engine: Acting, after: After = None, limit: Limit = 100
) -> Page[imports.ImportView]:
    return imports.list_imports(engine, after=after, limit=limit)


@router.post("/bank/imports/{import_id}/take-back")
def take_back_bank_import(run: Performing, import_id: int) -> imports.TakenBack:
    """Removes its entries, and undoes the payments that were made from them."""
    return run(lambda engine: imports.take_back_import(engine, import_id))


@router.post("/bank/csv-preview", openapi_extra=file_body("text/csv"))
@accepts(FILE_BYTES_MAX)
@commits(Kind.REPEATABLE)
def preview_csv_statement(file: Upload, encoding: Encoding | None = None) -> CsvPreview:
    """The file's columns and first rows, and a mapping to complete. Nothing is stored."""
    return preview_csv(file.read(), encoding)


@router.get("/bank/mappings")
def list_csv_mappings(engine: Acting) -> list[CsvMapping]:
    return mappings.list_mappings(engine)


@router.delete("/bank/mappings/{account}", status_code=204)
def forget_csv_mapping(engine: Acting, account: str) -> None:
    mappings.forget_mapping(engine, account)


@router.get("/bank/entries")
def list_bank_entries(engine: Acting, query: Annotated[EntryQuery, Query()]) -> Page[EntryView]:
    return views.list_entries(engine, query, after=query.after, limit=query.limit)


@router.get("/bank/entries/{entry_id}")
def get_bank_entry(engine: Acting, entry_id: int) -> EntryView:
    return views.get_entry(engine, entry_id)


@router.get("/bank/entries/{entry_id}/suggestions")
def suggest_matches(engine: Acting, entry_id: int) -> list[Suggestion]:
    return suggest(engine, entry_id)


@router.post("/bank/entries/{entry_id}/match")
def match_bank_entry(run: Performing, entry_id: int, match: matching.Match) -> EntryView:
    return run(lambda engine: matching.match_entry(engine, entry_id, match))


@router.post("/bank/entries/{entry_id}/undo")
def undo_bank_entry(engine: Acting, entry_id: int) -> EntryView:
    return matching.undo_entry(engine, entry_id)


@router.post("/bank/entries/ignore")
def ignore_bank_entries(engine: Acting, request: matching.Ignore) -> list[EntryView]:
    return matching.ignore_entries(engine, request)
