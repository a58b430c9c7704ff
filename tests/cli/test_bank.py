import json
import shlex
from collections import Counter
from decimal import Decimal

import pytest

from tests.bank.readers.files import camt, statement
from tests.frames import run_command
from tests.receivables.desk import ONE, TWO, foreign_invoice, invoice, state, transfer


@pytest.fixture
def run(engine):
    def run(line, **options):
        return run_command(engine.settings, engine.clock, *shlex.split(line), **options)

    return run


def test_every_real_statement_gives_its_totals_once(run, books, samples):
    folder = samples / "statements"
    books.move_to("2026-12-31")
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        currency = next(iter(expected["totals"]))
        options = f"--account {name} --currency {currency}" if name.startswith("csv") else ""
        # It has no header, and its rows are too far apart for their balances to join.
        options += " --accept-guess" if name == "csv_nordea_dk.csv" else ""
        run(f"bank import {folder / name} {options}")
        assert run(f"bank import {folder / name} {options} --json").json["added"] == 0, name
        totals = Counter()
        for entry in run("bank list --json").json:
            amount = Decimal(entry["amount"])
            totals[entry["currency"], "credits" if amount > 0 else "debits"] += abs(amount)
        wanted = {
            (currency, side): Decimal(total)
            for currency, sides in expected["totals"].items()
            for side, total in sides.items()
        }
        assert totals == Counter(wanted), name
        books.sql("DELETE FROM bank_entries")


def test_a_first_csv_is_previewed_imported_and_matched_by_the_commands_shown(run, books, tmp_path):
    books.catalog()
    invoice(books, "100"), invoice(books, "40")
    books.move_to("2026-05-20")
    file = tmp_path / "may.csv"
    file.write_text(f"Date;Amount;Text;Who\n13.05.2026;100,00;{ONE};\n14.05.2026;40,00;May;acme\n")
    assert "--account NAME" in run(f"bank import {file}", code=2).err
    first = f"bank import {file} --account main --currency EUR --set counterparty_column=Who"
    assert "2026-05-14  40.00  EUR  acme" in run(f"{first} --preview").out
    assert run("bank mapping --json").json == run("bank list --json").json == []
    assert "1 matched, 1 unmatched" in run(first).out
    assert "0 new entries, 2 known" in run(f"bank import {file}").out
    assert "Who" in run("bank mapping").out
    shown = run("bank suggestions").out
    assert f"{TWO} 40.00" in run(shown.split("onerater ")[1].split("#")[0]).out
    assert [entry["invoices"] for entry in run("bank list --json").json] == [[ONE], [TWO]]
    last = run("bank list --json").json[-1]["id"]
    run(f"bank undo {last}")
    run(f"bank ignore {last} --reason fee")
    assert "No entries" in run("bank list --waiting").out
    assert "no bank entry" in run(f"bank undo {10**30}", code=2).err


def test_a_transfer_for_stripes_invoice_exits_with_findings(run, books, tmp_path):
    foreign_invoice(books, "ABCD-0001", "10")
    books.move_to("2026-05-20")
    (file := tmp_path / "may.xml").write_bytes(camt(statement(transfer("10", "ABCD-0001"))))
    assert "findings list" in run(f"bank import {file}", code=1).err


def test_an_invoice_is_credited_paid_refunded_written_off_and_reported(run, books):
    books.catalog(tax="19")
    invoice(books, "100"), invoice(books, "10")
    assert "-11.90" in run(f"invoices credit {ONE} --line 1=10 --preview").out
    assert run(f"invoices credit {ONE} --amount 11.90 --includes-tax --json").json["tax"] == "-1.90"
    assert "credit of acme 12.90" in run(f"payments record 120 {ONE}").out
    run(f"payments allocate 1 {TWO}=1.90 {ONE}")
    assert "9.00 EUR is due" in run(f"invoices apply-credit {TWO} --amount 1").out
    assert "-10.00" in run("payments refund acme").out
    assert "disputed" in run(f"invoices dispute {TWO}").out
    run(f"invoices resolve-dispute {TWO}")
    run(f"invoices write-off {TWO}")
    run(f"invoices write-off {TWO} --undo")
    assert "undone" in run("payments undo 2").out
    assert state(books, TWO) == ("open", "9.00")
    assert [each["status"] for each in run("payments list --json").json] == ["undone", "allocated"]
    assert "write_off" in run(f"payments ledger --invoice {TWO}").out
    assert run("payments balance acme --json").json[0]["credit"] == "10.00"
    assert "All EUR" in run("reports ageing").out
    assert "19.00" in run("reports tax --from 2026-04-01 --to 2026-04-30 --csv").out
    assert run("reports roll-forward --json").json["totals"][0]["closing"] == "-1.00"
    assert run("reports unbilled --json").json["rows"] == []
    assert "before the first" in run("reports tax --from 2026-04-02 --to 2026-04-01", code=2).err
