"""Files as banks write them, through the command line."""

import io
import json
import shlex
import zipfile
from pathlib import Path

import pytest

from onerater.bank.importing import import_statement
from onerater.bank.views import count_waiting
from onerater.errors import InvalidInputError, TooLargeError
from tests.frames import run_command
from tests.receivables.desk import ONE, entries, invoice, state

EXPORTS = Path(__file__).parent / "exports"
MAIN = "--account main --currency EUR"
IN_AND_OUT = "2026-04-20 119.00 EUR; 2026-04-21 -40.00 EUR"


@pytest.fixture(autouse=True)
def open_invoice(books):
    books.catalog()
    books.customer(name="Acme GmbH")
    invoice(books, "119")
    books.move_to("2026-05-20")


@pytest.fixture
def bank(engine):
    def run(line, **options):
        return run_command(engine.settings, engine.clock, "bank", *shlex.split(line), **options)

    return run


def stored(books):
    rows = (" ".join([str(e.date), e.amount, e.currency, *e.invoices]) for e in entries(books))
    return "; ".join(sorted(rows))


def archive(**files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, content in files.items():
            zipped.writestr(name, content)
    return data.getvalue()


@pytest.mark.parametrize(
    ("folder", "imports", "expected"),
    [
        (
            "amount-header-unknown",
            [f"{name}.csv --account {name} --currency EUR" for name in ("total", "dutch", "net")],
            f"{IN_AND_OUT}; 2026-04-22 25.00 EUR",
        ),
        ("cp1252", [f"bank.csv {MAIN}"], "2026-04-21 119.00 EUR"),
        ("declined-row-booked", [f"bank.csv {MAIN}"], "2026-04-20 -40.00 EUR"),
        ("dotted-date", [f"bank.csv {MAIN}"], "2026-04-03 -40.00 EUR; 2026-04-05 119.00 EUR"),
        ("last-column-overflows", [f"bank.csv {MAIN}"], IN_AND_OUT),
        (
            "remittance-column-dropped",
            [f"subject.csv {MAIN}", "vwz.csv --account two"],
            f"2026-04-21 60.00 EUR {ONE}; 2026-04-28 59.00 EUR {ONE}",
        ),
        (
            "row-id-not-used",
            ["first.csv --account main", "second.csv"],
            "2026-04-24 119.00 EUR; 2026-04-24 119.00 EUR",
        ),
    ],
)
def test_a_header_that_proves_the_mapping_needs_no_setting(books, bank, folder, imports, expected):
    for line in imports * 2:
        assert bank(f"import {EXPORTS}/csv-{folder}/{line} --json").json["suspected_repeats"] == 0
    assert stored(books) == expected


@pytest.mark.parametrize("by_setting", [False, True])
@pytest.mark.parametrize(
    ("folder", "settings", "expected"),
    [
        (
            "account-number-as-amount",
            "--set date_column=1 --set amount_column=4",
            "2026-04-21 -40.00 EUR; 2026-04-22 119.00 EUR",
        ),
        (
            "headerless-debit-credit",
            "--set debit_column=2 --set credit_column=3",
            "2026-04-20 -40.00 EUR; 2026-04-21 -6.50 EUR; 2026-04-22 119.00 EUR",
        ),
    ],
)
def test_a_guess_is_shown_and_stored_only_once_confirmed(
    books, bank, folder, settings, expected, by_setting
):
    line = f"import {EXPORTS}/csv-{folder}/bank.csv {MAIN}"
    asked = bank(line, code=2)
    assert "119.00  EUR" in asked.out and "--accept-guess" in asked.err
    assert (stored(books), bank("mapping --json").json, bank("imports --json").json) == ("", [], [])
    bank(f"{line} {settings if by_setting else '--accept-guess'}")
    assert stored(books) == expected


def test_a_guess_is_confirmed_over_http_by_its_preview(books, api):
    data = (EXPORTS / "csv-account-number-as-amount/bank.csv").read_bytes()
    path = "/v1/bank/statements?account=main&currency=EUR"
    asked = api.post(path, content=data)
    assert asked.status_code == 422 and "amount_column=4" in json.dumps(asked.json())
    shown = api.post(f"{path}&preview=true", content=data).json()
    assert shown["doubts"] and not stored(books)
    assert api.post(f"{path}&confirm={shown['confirmation']}", content=data).json()["added"] == 2


def test_a_providers_fee_leaves_no_invoice_short(books):
    data = b"Date,Name,Gross,Fee,Net,Currency,Transaction ID,Note\n"
    data += f"2026-04-20,Acme GmbH,119.00,-3.33,115.67,EUR,7AB12345X,{ONE}\n".encode()
    for _ in range(2):
        import_statement(books.engine, data, account="wallet")
        data += b"\n"
    assert stored(books) == f"2026-04-20 -3.33 EUR; 2026-04-20 119.00 EUR {ONE}"


def test_a_fee_that_is_given_back_is_nobodys_payment(books):
    data = f"Date,Name,Gross,Fee,Net,Currency,Note\n2026-04-20,Acme GmbH,-50,1.5,-48.5,EUR,{ONE}"
    import_statement(books.engine, data.encode(), account="wallet")
    assert stored(books) == "2026-04-20 -50.00 EUR; 2026-04-20 1.50 EUR"


def test_a_return_without_a_mark_is_put_before_a_person(books, bank):
    rows = [f"20,Acme GmbH,119,{ONE}", "21,Landlord,-119,Rent", f"22,Acme GmbH,-119,Return {ONE}"]
    data = "Date,Payer,Amount (EUR),Text" + "".join(f"\n2026-04-{row}" for row in rows)
    import_statement(books.engine, data.encode(), account="main")
    [waiting] = bank("suggestions --json").json
    assert "may take back entry 1" in waiting["entry"]["note"]
    assert (count_waiting(books.engine), state(books)) == (1, ("paid", "0.00"))
    bank(f"match 3 --payment {waiting['suggestions'][0]['match']['payment']}")
    assert (count_waiting(books.engine), state(books)) == (0, ("open", "119.00"))


def test_dollars_under_the_euro_accounts_header_do_not_pay_a_euro_invoice(books, bank):
    folder = EXPORTS / "csv-usd-booked-as-eur"
    bank(f"import {folder}/eur.csv --account eur --currency EUR")
    assert "Name the account" in bank(f"import {folder}/usd.csv", code=2).err
    assert "may not be the account" in bank(f"import {folder}/usd.csv --account eur", code=2).err
    bank(f"import {folder}/usd.csv --account usd --currency USD")
    assert bank(f"import {folder}/usd.csv --json").json["accounts"] == ["usd"]
    assert stored(books) == "2026-04-20 50.00 EUR; 2026-04-21 119.00 USD"


def test_an_archive_is_one_import_of_all_its_files_or_none(books):
    days = {path.name: path.read_bytes() for path in (EXPORTS / "camt-zip").iterdir()}
    with pytest.raises(InvalidInputError, match=r"archive's 'z\.xml'.*damaged"):
        import_statement(books.engine, archive(**days, **{"z.xml": "<Document>"}))
    assert not stored(books)
    assert import_statement(books.engine, archive(**days, **{"day1.pdf": "%PDF"})).added == 2
    assert import_statement(books.engine, days["day2.xml"]).known == 1
    assert stored(books) == "2026-04-20 119.00 EUR; 2026-04-21 25.00 EUR"


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (archive(**{"[Content_Types].xml": "<a/>"}), InvalidInputError, "workbook"),
        (archive(a="Date,Amount\n2026-01-31,5"), InvalidInputError, "one by one"),
        (archive(a="<a/>")[:-30], InvalidInputError, "cannot be unpacked"),
        (archive(a="<" * 2_000), TooLargeError, "over the limit"),
    ],
    ids=["workbook", "csv", "cut", "large"],
)
def test_other_archives_are_refused(books, monkeypatch, data, error, message):
    monkeypatch.setattr("onerater.bank.readers.recognise.FILE_BYTES_MAX", 1_000)
    with pytest.raises(error, match=message):
        import_statement(books.engine, data)
