"""Subscriptions that we are to bill, and their customers, from CSV. No invoice is raised."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.changes.contracts.creating import put_in_force, subscription_from
from onerater.changes.creation import NewSubscription, insert_subscriptions, new_subscription
from onerater.core.activity import record_activity
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.core.inputs import parse_input
from onerater.errors import InvalidInputError, OneraterError, RefusedError, TooLargeError
from onerater.imports import cells, contract_columns
from onerater.imports.reports import Progress, RowsReport, differences, import_in_batches
from onerater.rating.raters import Rater
from onerater.spreadsheets import DateOrder, DecimalMark, Row, Table, open_table
from onerater.spreadsheets.table import Source
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.customer_details import DEBTOR_NUMBER_MAX, Customer, CustomerDetails
from onerater.subscriptions.customers import refuse_anothers_debtor_number
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.contracts import Version, first_contracts
from onerater.subscriptions.store.customers import (
    debtor_number_holders,
    insert_customers,
    load_customers,
)
from onerater.usage.parking import reroute_events

REQUIRED = ("id", "customer", "plan", "seats", "start")
# The PO number in a row is the subscription's.
_CUSTOMER_COLUMNS = tuple(name for name in CustomerDetails.model_fields if name != "po_number")
_OWN_COLUMNS = ("billed_through", "usage_from", "trial_days", "po_number", "currency")
OPTIONAL = (*_CUSTOMER_COLUMNS, *_OWN_COLUMNS, *contract_columns.COLUMNS)

_PLAIN = (*REQUIRED, *_CUSTOMER_COLUMNS, *_OWN_COLUMNS)
_TIMES = ("start", "billed_through", "usage_from")
_COUNTS = ("seats", "trial_days", "payment_terms_days", "debtor_number")
_UNDESCRIBED_MAX = 500_000

# A subscription as it began, which billing and later changes leave alone.
_Beginning = dict[str, object]
_BEGINNINGS = """
    SELECT s.id, s.customer, s.currency, t.plan, t.seats, s.started_at AS start, s.trial_end,
           s.usage_from, s.po_number,
           (SELECT max(ends_at) FROM ownerships WHERE subscription = s.id AND rater = 'elsewhere')
               AS billed_through,
           CASE o.rater WHEN 'stripe' THEN o.rater ELSE 'onerater' END AS rater
    FROM unnest(%s::text[]) AS wanted (id),
    LATERAL (SELECT * FROM subscriptions WHERE id = wanted.id OFFSET 0) s
    LEFT JOIN LATERAL (SELECT * FROM terms WHERE subscription = s.id
                       ORDER BY starts_at, id LIMIT 1) t ON true
    LEFT JOIN LATERAL (SELECT * FROM ownerships WHERE subscription = s.id
                       ORDER BY starts_at, id LIMIT 1) o ON true
"""


class _StoredBeginning(NamedTuple):
    id: str
    customer: str
    currency: str
    plan: str | None
    seats: int | None
    start: datetime
    trial_end: datetime | None
    usage_from: datetime
    po_number: str | None
    billed_through: datetime | None
    rater: Rater


class SubscriptionsReport(RowsReport):
    customers_created: int = 0


def import_subscriptions(
    engine: Engine,
    source: Source,
    *,
    date_order: DateOrder | None = None,
    decimal_mark: DecimalMark | None = None,
    progress: Progress = lambda done, total: None,
) -> SubscriptionsReport:
    """Stores the good rows and reports the rest. It can be run again with the same file."""
    with open_table(source, REQUIRED, OPTIONAL, contract_columns.NAMED_COLUMNS) as table:
        with engine.db.connection() as connection:
            book = load_price_book(connection)
        report = SubscriptionsReport(
            dry_run=engine.is_preview, unknown_columns=list(table.unknown_columns)
        )
        reader = _Reader(table, book, date_order, decimal_mark)
        total = cells.check_file(table, reader.values)
        importer = _Importer(engine, book, reader, report)
        import_in_batches(engine, table, importer, progress=lambda done: progress(done, total))
    reroute_events(engine)
    return report


class _Reader:
    def __init__(
        self, table: Table, book: PriceBook, order: DateOrder | None, mark: DecimalMark | None
    ) -> None:
        self._plans = book.catalog.plans
        self._dates = table.dates(*_TIMES, "committed_until", order=order)
        numbers = (*_COUNTS, "tax_percent", *contract_columns.number_columns(table))
        self._numbers = table.numbers(*numbers, decimal_mark=mark)
        self._contracts = contract_columns.ContractReader(table, book, self._dates, self._numbers)

    def values(self, row: Row) -> dict[str, Any]:
        """Reads the cells that contain anything. Those of a contract go under `terms`."""
        values: dict[str, Any] = {name: text for name in _PLAIN if (text := row.cells[name])}
        for name, moment in cells.read_moments(row, self._dates, _TIMES).items():
            values[name] = moment.isoformat()
        for name in _COUNTS:
            if name in values:
                values[name] = cells.read_count(row, name, self._numbers)
        if "tax_percent" in values:
            values["tax_percent"] = cells.read_percent(row, "tax_percent", self._numbers)
        cells.require(row, REQUIRED)
        cells.check_ids(row, ("id", "customer"))
        values["plan"] = cells.catalog_name(row.cells["plan"], self._plans)
        return values | {"terms": self._contracts.terms(row)}

    def debtor_numbers(self, rows: list[Row]) -> Iterator[int]:
        """Yields those that can be read. `values` refuses the others."""
        for row in rows:
            if row.cells["debtor_number"]:
                with suppress(OneraterError):
                    number = cells.read_count(row, "debtor_number", self._numbers)
                    if 0 < number <= DEBTOR_NUMBER_MAX:
                        yield number


@dataclass
class _Batch:
    now: datetime
    # What is stored, together with what earlier rows of the batch add.
    customers: dict[str, Customer]
    beginnings: dict[str, _Beginning]
    # Each one's first version.
    contracts: dict[str, Contract]
    debtors: dict[int, str]
    new_contracts: list[Version] = field(default_factory=list)
    new_customers: list[Customer] = field(default_factory=list)
    new_subscriptions: list[Subscription] = field(default_factory=list)


@dataclass
class _Importer:
    engine: Engine
    book: PriceBook
    reader: _Reader
    report: SubscriptionsReport
    # Customers who are not stored because the row with their details was refused, and its line.
    undescribed: dict[str, int] = field(default_factory=dict)

    def __call__(self, connection: Connection, rows: list[Row]) -> None:
        batch = _Batch(
            self.engine.now(),
            load_customers(connection, {row.cells["customer"] for row in rows}),
            _load_beginnings(connection, {row.cells["id"] for row in rows}),
            first_contracts(connection, {row.cells["id"] for row in rows}),
            debtor_number_holders(connection, self.reader.debtor_numbers(rows)),
        )
        for row in rows:
            try:
                self._add(batch, row)
            except OneraterError as error:
                self.report.reject(row.line, row.cells["id"], error)
                if row.cells["customer"] not in batch.customers and _describes_customer(row):
                    self.undescribed.setdefault(row.cells["customer"], row.line)
        if len(self.undescribed) > _UNDESCRIBED_MAX:
            first = self.report.rejected[0]
            raise TooLargeError(
                f"The rows of over {_UNDESCRIBED_MAX:,} customers were refused, so the import"
                f" stopped. Correct the file and run it again. Line {first.line}: {first.reason}"
            )
        if not batch.new_subscriptions:
            return
        customers = insert_customers(connection, batch.new_customers, batch.now)
        if customers != len(batch.new_customers):
            raise RefusedError("Someone created these customers meanwhile; run the import again.")
        insert_subscriptions(connection, batch.new_subscriptions, batch.now)
        put_in_force(connection, batch.new_contracts, batch.now)
        ids = [subscription.id for subscription in batch.new_subscriptions]
        record_activity(connection, self.engine, "subscriptions imported", "import", ids=ids)
        self.report.created += len(ids)
        self.report.customers_created += customers

    def _add(self, batch: _Batch, row: Row) -> None:
        values = self.reader.values(row)
        details = {name: values.pop(name) for name in _CUSTOMER_COLUMNS if name in values}
        terms = values.pop("terms")
        request = parse_input(NewSubscription, values)
        contract = contract_columns.contract_of(values, terms) if terms else None
        known = batch.customers.get(request.customer)
        if known is None and not details and request.customer in self.undescribed:
            raise RefusedError(
                f"its customer's details are on line {self.undescribed[request.customer]},"
                " which was refused."
            )
        customer = _customer(request.customer, details, known)
        zone, version = customer.timezone, None
        if contract:
            try:
                subscription, version = subscription_from(contract, self.book, zone, batch.now)
            except InvalidInputError as error:
                raise contract_columns.in_columns(error) from None
        else:
            subscription = new_subscription(self.book, request, zone, batch.now)
        beginning = _beginning(subscription)
        if stored := batch.beginnings.get(request.id):
            _refuse_a_difference(request, beginning, stored)
            if contract and contract != batch.contracts.get(request.id):
                raise RefusedError(
                    f"subscription {request.id!r} exists and began on other terms."
                    " Correct the row, or amend it with onerater contracts apply."
                )
            self.report.unchanged += 1
            return
        if known is None:
            refuse_anothers_debtor_number(customer, batch.debtors)
            if customer.debtor_number:
                batch.debtors[customer.debtor_number] = customer.id
            batch.customers[customer.id] = customer
            batch.new_customers.append(customer)
        batch.beginnings[request.id] = beginning
        batch.new_subscriptions.append(subscription)
        if version:
            batch.contracts[request.id] = version.contract
            batch.new_contracts.append(version)


def _describes_customer(row: Row) -> bool:
    return any(row.cells[name] for name in _CUSTOMER_COLUMNS)


def _customer(customer_id: str, details: dict[str, object], known: Customer | None) -> Customer:
    """Returns the row's customer. One who exists must agree with every cell that is filled in."""
    if known is None:
        return parse_input(Customer, {"id": customer_id, "name": customer_id, **details})
    if details:
        given = parse_input(CustomerDetails, details)
        if difference := differences({n: getattr(given, n) for n in details}, vars(known)):
            raise RefusedError(
                f"customer {customer_id!r} exists with other details: {difference}."
                " Correct the row, or change the customer with onerater customers update."
            )
    return known


def _beginning(subscription: Subscription) -> _Beginning:
    term = subscription.terms[0]
    was_billed = subscription.billed_through > subscription.fees_from
    return {
        "rater": "onerater",
        "customer": subscription.customer,
        "currency": subscription.currency,
        "plan": term.plan,
        "seats": term.seats,
        "start": subscription.started_at,
        "billed_through": subscription.billed_through if was_billed else None,
        "trial_end": subscription.trial_end,
        "usage_from": subscription.usage_from,
        "po_number": subscription.po_number,
    }


def _load_beginnings(connection: Connection, ids: Iterable[str]) -> dict[str, _Beginning]:
    rows = fetch_all(connection, _StoredBeginning, _BEGINNINGS, [text_array(ids)])
    return {row.id: row._asdict() for row in rows}


def _refuse_a_difference(request: NewSubscription, given: _Beginning, stored: _Beginning) -> None:
    # Left empty, these depend on the day of the import or on the catalog of that day.
    optional = {
        "usage_from": request.usage_from,
        "trial_end": request.trial_days,
        "po_number": request.po_number,
        "currency": request.currency,
    }
    stated = {name: value for name, value in given.items() if optional.get(name, True) is not None}
    if difference := differences(stated, stored):
        raise RefusedError(
            f"subscription {request.id!r} exists and began otherwise: {difference}."
            " Correct the row, or use onerater subscriptions change."
        )
