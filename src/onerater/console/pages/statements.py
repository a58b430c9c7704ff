"""Uploading a statement, and saying what a CSV file's columns mean."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, get_args

from starlette.datastructures import UploadFile

from onerater.bank.csv_reading import AccountNeededError
from onerater.bank.importing import ImportResult, UnprovenError, import_statement
from onerater.bank.mappings import list_mappings
from onerater.bank.readers import CsvMapping, MappingNeededError, preview_csv
from onerater.bank.readers.csv.mapping import Encoding
from onerater.bank.readers.csv.preview import CsvPreview
from onerater.bank.readers.recognise import is_csv, unless_workbook
from onerater.bank.readers.statement import FILE_BYTES_MAX
from onerater.console.fields import Field, FieldError, Typed, heading
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import FORM_BYTES_MAX, Visit
from onerater.console.rendering import address
from onerater.console.store.statement_uploads import find_upload, keep_upload
from onerater.errors import InvalidInputError, NotFoundError
from onerater.findings.wording import counted

_BACK = address("/bank")
_ENCODINGS = {"": "Western European"} | {name: name for name in get_args(Encoding)}
_DATE_ORDERS = {
    "": "As the file shows",
    "dmy": "Day first",
    "mdy": "Month first",
    "ymd": "Year first",
}
_DECIMAL_MARKS = {"": "As the file shows", ".": "Point: 1,234.50", ",": "Comma: 1.234,50"}
_DEBIT_SIGNS = {"": "As the file shows", "true": "Negative", "false": "Positive"}
_CREDIT_SIGNS = {"": "Positive", "true": "Negative"}
_COLUMNS = {
    "date_column": "Booking date",
    "amount_column": "Amount",
    "currency_column": "Currency",
    "credit_column": "Money in",
    "debit_column": "Money out",
    "direction_column": "In or out",
    "counterparty_column": "Payer",
    "counterparty_iban_column": "Payer's IBAN",
    "reference_column": "Payment reference",
    "bank_reference_column": "Bank's own id",
    "balance_column": "Balance",
    "status_column": "Status",
    "fee_column": "Fee on top",
    "gross_column": "Amount before fees",
}
_WORDS = {
    "credit_values": "Words for money in",
    "debit_values": "Words for money out",
    "booked_values": "Statuses that are booked",
    "pending_values": "Statuses to leave out",
}
_LABELS = {
    **_COLUMNS,
    **_WORDS,
    "date_order": "Dates",
    "decimal_mark": "Decimals",
    "debits_are_negative": "Money out is",
    "credits_are_negative": "Credits are",
}
_FIELD_NAME = re.compile("|".join(_LABELS))
_TEXT_COLUMNS_MIN = 3


@form("/bank/upload", "bank", bytes_max=FILE_BYTES_MAX + FORM_BYTES_MAX)
def upload(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        file, account = visit.form.get("file"), typed.get("account")
        if not isinstance(file, UploadFile) or not (data := file.file.read()):
            raise FieldError({"file": "Choose a file that is not empty."})
        with _in_the_forms_words():
            data = unless_workbook(data)
            if "remap" not in typed or not is_csv(data):
                try:
                    return _imported(import_statement(visit.engine, data, account=account))
                except AccountNeededError as error:
                    advice = f"{error} For a new one, have the columns mapped afresh."
                    raise FieldError({"account": advice}) from None
                except UnprovenError as error:
                    [account] = error.result.accounts
                except MappingNeededError:
                    pass
            encoding: Any = typed.get("encoding")
            preview_csv(data, encoding)
        options = {"encoding": encoding, "account": account, "afresh": typed.get("remap")}
        return Done("", address("/bank/map", id=_keep(visit, data), **options))

    accounts = {mapping.account: mapping.account for mapping in list_mappings(visit.engine)}
    hint = (
        "camt.052, .053 or .054, a ZIP of those, MT940, OFX, CSV or XLSX. Entries that you "
        "imported before are skipped."
    )
    fields = [
        Field("file", "Statement", "file", hint=hint, is_required=True),
        heading(
            "For CSV and XLSX only", "A new layout is mapped on the next page, and then remembered."
        ),
        Field("account", "Account", "select", choices={"": "By its columns"} | accounts, width=3),
        Field("encoding", "Encoding of a new layout", "select", choices=_ENCODINGS, width=3),
        Field("remap", "Map the columns afresh, as for another account", "checkbox"),
    ]
    return Form("Upload a statement", "Upload", _BACK, act, fields)


@form("/bank/map", "bank")
def map_columns(visit: Visit) -> Form:
    data, account = _kept(visit), visit.option("account")
    mappings = [] if visit.option("afresh") else list_mappings(visit.engine)
    saved = next((each for each in mappings if each.account == account), None)
    encoding: Any = visit.option("encoding") and visit.choice("encoding", _ENCODINGS)
    encoding = encoding or (saved.encoding if saved else None)
    sample = preview_csv(data, encoding)
    known = saved.model_dump(exclude_defaults=True) if saved else sample.suggested

    def run(typed: Typed) -> ImportResult:
        chosen = {name: sample.columns[int(typed[name])] for name in _COLUMNS if name in typed}
        texts = [sample.columns[int(typed[name])] for name in typed if name.startswith("text")]
        words = {n: [w.strip() for w in typed[n].split(",")] for n in _WORDS if n in typed}
        with _in_the_forms_words():
            mapping = typed.read(
                CsvMapping, encoding=encoding, text_columns=texts, **chosen, **words
            )
            return import_statement(visit.engine, data, mapping=mapping)

    return Form(
        "Map the file's columns",
        "Import statement",
        _BACK,
        lambda typed: _imported(run(typed)),
        _mapping_fields(sample, known | {"account": account}),
        lambda typed: Panel("statement", run(typed)),
        about="" if saved else " ".join(sample.unproven),
        above=Panel("sample", sample),
    )


@contextmanager
def _in_the_forms_words() -> Iterator[None]:
    """Rewords the reader's errors, which name a mapping's fields as the command line does."""

    def reworded(message: str) -> str:
        return _FIELD_NAME.sub(lambda name: f"“{_LABELS[name[0]]}”", message)

    try:
        yield
    except FieldError as error:
        raise FieldError({name: reworded(text) for name, text in error.faults.items()}) from None
    except InvalidInputError as error:
        error.args = (reworded(str(error)),)
        raise


def _mapping_fields(sample: CsvPreview, known: dict[str, Any]) -> list[Field]:
    choices = {"": "None"} | {
        str(n): column if isinstance(column, str) else f"Column {column + 1}"
        for n, column in enumerate(sample.columns)
    }

    def column(name: str, label: str, chosen: str | int | None) -> Field:
        value = sample.columns.index(chosen) if chosen in sample.columns else None
        position = chosen if isinstance(chosen, int) else value
        return Field(name, label, "select", position, choices=choices, width=2)

    def setting(name: str, options: dict[str, str]) -> Field:
        value = str(known.get(name, "")).lower()
        return Field(name, _LABELS[name], "select", value, choices=options, width=2)

    texts = list(known.get("text_columns", ()))
    texts += [None] * (_TEXT_COLUMNS_MIN - len(texts) % _TEXT_COLUMNS_MIN)
    hint = "Its IBAN, or any name."
    return [
        Field("account", "Account", value=known["account"], hint=hint, is_required=True, width=4),
        Field("currency", "Currency code", value=known.get("currency"), width=2),
        heading("Columns", "Give an amount, or money in and money out."),
        *(column(name, label, known.get(name)) for name, label in _COLUMNS.items()),
        *(column(f"text{n}", f"Payer's text {n}", name) for n, name in enumerate(texts, 1)),
        heading("Spelling"),
        setting("date_order", _DATE_ORDERS),
        setting("decimal_mark", _DECIMAL_MARKS),
        setting("debits_are_negative", _DEBIT_SIGNS),
        setting("credits_are_negative", _CREDIT_SIGNS),
        heading("The bank's own words", "Only if the usual ones are refused. Separate by commas."),
        *(
            Field(name, label, value=", ".join(known.get(name, ())), width=3)
            for name, label in _WORDS.items()
        ),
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
        keep_upload(connection, visit.user.id, upload_id, data)
    return upload_id


def _kept(visit: Visit) -> bytes:
    with visit.engine.db.connection() as connection:
        content = find_upload(connection, visit.user.id, visit.argument())
    if content is None:
        raise NotFoundError("That file is no longer kept. Upload it again.")
    return content
