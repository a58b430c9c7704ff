"""Importing a statement file: read it, store what is new, match what is certain."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from onerater.activity import record_activity
from onerater.bank.automatic import match_entries
from onerater.bank.balances import check_balances
from onerater.bank.mappings import save_mapping, saved_mapping
from onerater.bank.readers import CsvMapping, MappingNeededError, Statement, read_statements
from onerater.bank.readers.recognise import is_csv
from onerater.bank.storing import added_entries, store_entries
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.rating.money import format_money
from onerater.receivables.settling import ZERO, ledger_transaction


class Movement(BaseModel):
    currency: str
    money_in: str
    money_out: str


class ImportResult(BaseModel):
    accounts: list[str]
    added: int = Field(description="New entries; each part of a batch counts as one.")
    known: int = Field(description="Entries that were imported before.")
    not_booked: int = Field(description="Pending or cancelled entries, which are left out.")
    matched: int
    unmatched: int
    ignored: int = Field(description="Reversals, and the entries that they cancel out.")
    suspected_repeats: int
    findings: int
    totals: list[Movement] = Field(description="Of the new entries.")
    warnings: list[str] = Field(description="Gaps that the balances show.")


def import_statement(
    engine: Engine,
    data: bytes,
    *,
    account: str | None = None,
    mapping: CsvMapping | None = None,
    dry_run: bool = False,
) -> ImportResult:
    """All of the file or none. For CSV, `mapping` is saved; `account` picks one that was."""
    mapping = mapping if is_csv(data) else None
    try:
        statements = read_statements(data, mapping)
    except MappingNeededError:
        with engine.db.connection() as connection:
            mapping = saved_mapping(connection, data, account)
        statements = read_statements(data, mapping)
    with ledger_transaction(engine) as connection, connection.transaction(force_rollback=dry_run):
        if mapping:
            save_mapping(connection, data, mapping)
        result = _import(connection, engine, statements)
        record_activity(connection, engine, "statement imported", "bank", **result.model_dump())
    return result


def _import(connection: Connection, engine: Engine, statements: list[Statement]) -> ImportResult:
    """Empties `statements`, so that their memory is free for matching."""
    stored = store_entries(connection, statements, engine.now())
    warnings = check_balances(connection, statements)
    accounts = sorted({statement.account for statement in statements})
    not_booked = sum(statement.not_booked for statement in statements)
    statements.clear()
    added = added_entries(connection, stored)
    unmatched = [entry for entry in added if entry.state == "unmatched"]
    findings = match_entries(connection, engine, unmatched)
    states = Counter(
        row.state
        for row in connection.execute(
            "SELECT state FROM bank_entries WHERE id > %s", [stored.after_id]
        )
    )
    return ImportResult(
        accounts=accounts,
        added=len(added),
        known=stored.known,
        not_booked=not_booked,
        matched=states["matched"],
        unmatched=states["unmatched"],
        ignored=states["ignored"],
        suspected_repeats=states["suspected_repeat"],
        findings=findings,
        totals=_totals(added),
        warnings=warnings,
    )


def _totals(entries: Sequence[Any]) -> list[Movement]:
    totals = []
    for currency in sorted({entry.currency for entry in entries}):
        amounts = [entry.amount for entry in entries if entry.currency == currency]
        money_in = sum((amount for amount in amounts if amount > 0), ZERO)
        totals.append(
            Movement(
                currency=currency,
                money_in=format_money(money_in, currency),
                money_out=format_money(money_in - sum(amounts), currency),
            )
        )
    return totals
