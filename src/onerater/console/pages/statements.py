"""Uploading a statement, and saying what a CSV file's columns mean."""

import secrets
from typing import Any, get_args

from starlette.datastructures import UploadFile

from onerater.bank.importing import ImportResult, import_statement
from onerater.bank.mappings import list_mappings
from onerater.bank.readers import CsvMapping, MappingNeededError, preview_csv
from onerater.bank.readers.csv_mapping import Encoding
from onerater.bank.readers.csv_preview import CsvPreview
from onerater.bank.readers.statement import FILE_BYTES_MAX
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import FORM_BYTES_MAX, Visit
from onerater.console.rendering import address
from onerater.errors import NotFoundError
from onerater.findings.wording import counted

_BACK = address("/bank")
_ENCODINGS = {name: name for name in get_args(Encoding)}
_DATE_ORDERS = {
    "": "As the file shows",
    "dmy": "Day first",
    "mdy": "Month first",
    "ymd": "Year first",
}
_DECIMAL_MARKS = {"": "As the file shows", ".": "Point: 1,234.50", ",": "Comma: 1.234,50"}
_DEBIT_SIGNS = {"": "As the file shows", "true": "Negative", "false": "Positive"}
_COLUMNS = {
    "date_column": "Booking date",
    "amount_column": "Amount",
    "currency_column": "Currency",
    "credit_column": "Or money in",
    "debit_column": "And money out",
    "direction_column": "In or out",
    "counterparty_column": "Payer",
    "counterparty_iban_column": "Payer's IBAN",
    "reference_column": "Payment reference",
    "bank_reference_column": "Bank's own id",
    "balance_column": "Balance",
    "status_column": "Status",
}
_WORDS = {
    "credit_values": "Words for money in",
    "debit_values": "Words for money out",
    "booked_values": "Statuses that are booked",
    "pending_values": "Statuses to leave out",
}
_TEXT_COLUMNS_MIN = 3


@form("/bank/upload", "bank", bytes_max=FILE_BYTES_MAX + FORM_BYTES_MAX)
def upload(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        file = visit.form.get("file")
        if not isinstance(file, UploadFile) or not (data := file.file.read()):
            raise FieldError({"file": "Choose a file that is not empty."})
        if "remap" not in typed:
            try:
                return _imported(import_statement(visit.engine, data, account=typed.get("account")))
            except MappingNeededError:
                pass
        encoding: Any = typed.get("encoding", "utf-8")
        preview_csv(data, encoding)
        return Done("", address("/bank/map", id=_keep(visit, data), encoding=encoding))

    accounts = {mapping.account: mapping.account for mapping in list_mappings(visit.engine)}
    hint = "camt.052, .053 or .054, MT940 or CSV. Entries that you imported before are skipped."
    fields = [
        Field("file", "Statement", "file", hint=hint, is_required=True),
        heading("For CSV only", "A new layout is mapped on the next page, and then remembered."),
        Field("account", "Account", "select", choices={"": "By its columns"} | accounts, width=3),
        Field("encoding", "Encoding of a new layout", "select", choices=_ENCODINGS, width=3),
        Field("remap", "Map the columns afresh, as for another account", "checkbox"),
    ]
    return Form("Upload a statement", "Upload", _BACK, act, fields)


@form("/bank/map", "bank")
def map_columns(visit: Visit) -> Form:
    data, encoding = _kept(visit), visit.choice("encoding", _ENCODINGS)
    sample = preview_csv(data, encoding)

    def run(typed: Typed, *, dry_run: bool) -> ImportResult:
        chosen = {name: sample.columns[int(typed[name])] for name in _COLUMNS if name in typed}
        texts = [sample.columns[int(typed[name])] for name in typed if name.startswith("text")]
        words = {n: [w.strip() for w in typed[n].split(",")] for n in _WORDS if n in typed}
        mapping = typed.read(CsvMapping, encoding=encoding, text_columns=texts, **chosen, **words)
        return import_statement(visit.engine, data, mapping=mapping, dry_run=dry_run)

    return Form(
        "Map the file's columns",
        "Import statement",
        _BACK,
        lambda typed: _imported(run(typed, dry_run=False)),
        _mapping_fields(sample),
        lambda typed: Panel("statement", run(typed, dry_run=True)),
        above=Panel("sample", sample),
    )


def _mapping_fields(sample: CsvPreview) -> list[Field]:
    guess = sample.suggested
    choices = {"": "None"} | {
        str(n): column if isinstance(column, str) else f"Column {column + 1}"
        for n, column in enumerate(sample.columns)
    }

    def column(name: str, label: str, guessed: str | int | None) -> Field:
        value = sample.columns.index(guessed) if guessed in sample.columns else None
        return Field(name, label, "select", value, choices=choices, width=2)

    def setting(name: str, label: str, options: dict[str, str]) -> Field:
        value = str(guess.get(name, "")).lower()
        return Field(name, label, "select", value, choices=options, width=2)

    texts = list(guess.get("text_columns", ()))
    texts += [None] * (_TEXT_COLUMNS_MIN - len(texts) % _TEXT_COLUMNS_MIN)
    return [
        Field("account", "Account", hint="Its IBAN, or any name.", is_required=True, width=4),
        Field("currency", "Currency code", value=guess.get("currency"), width=2),
        heading("Columns", "Give an amount, or money in and money out."),
        *(column(name, label, guess.get(name)) for name, label in _COLUMNS.items()),
        *(column(f"text{n}", f"Payer's text {n}", name) for n, name in enumerate(texts, 1)),
        heading("Spelling"),
        setting("date_order", "Dates", _DATE_ORDERS),
        setting("decimal_mark", "Decimals", _DECIMAL_MARKS),
        setting("debits_are_negative", "Money out is", _DEBIT_SIGNS),
        heading("The bank's own words", "Only if the usual ones are refused. Separate by commas."),
        *(Field(name, label, width=3) for name, label in _WORDS.items()),
    ]


def _imported(result: ImportResult) -> Done:
    waiting = result.unmatched + result.suspected_repeats
    notice = (
        f"Imported {counted(result.added, 'new transaction')}: {result.matched:,} matched, "
        f"{waiting:,} left for you, {result.ignored:,} cancelled out."
    )
    notice += f" Imported before: {result.known:,}." if result.known else ""
    notice += f" Not booked yet, so left out: {result.not_booked:,}." if result.not_booked else ""
    return Done(" ".join([notice, *result.warnings]))


def _keep(visit: Visit, data: bytes) -> str:
    upload_id = secrets.token_hex(8)
    with visit.engine.db.connection() as connection:
        connection.execute(
            "INSERT INTO statement_uploads VALUES (%s, %s, %s) ON CONFLICT (session)"
            " DO UPDATE SET id = excluded.id, content = excluded.content",
            [visit.user.id, upload_id, data],
        )
    return upload_id


def _kept(visit: Visit) -> bytes:
    with visit.engine.db.connection() as connection:
        row = connection.execute(
            "SELECT content FROM statement_uploads WHERE session = %s AND id = %s",
            [visit.user.id, visit.argument()],
            binary=True,
        ).fetchone()
    if row is None:
        raise NotFoundError("That file is no longer kept. Upload it again.")
    return bytes(row.content)
