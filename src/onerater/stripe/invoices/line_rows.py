"""The lines of our copies of Stripe's documents."""

from collections.abc import Sequence
from decimal import Decimal

from onerater.core.db.pool import Connection
from onerater.invoices.store.invoice_lines import StoredLine, store_lines
from onerater.invoices.store.line_corrections import StoredCorrection
from onerater.stripe.invoices.taxes import Taxed
from onerater.stripe.payloads.tags import Tag
from onerater.usage.measurements import Measurement, line_quantity, line_rate, usage_line_type


def usage_row(
    invoice_id: int,
    position: int,
    ours: Measurement | Tag,
    stripe_line: str,
    description: str,
    amount: Decimal,
    is_linked: bool,
) -> StoredLine:
    """Returns a line of usage with our quantity, since in Stripe the quantity is one."""
    line_type = usage_line_type(
        ours.stage, int(ours.part), ours.quantity, ours.amount, ours.replaces, ours.timing
    )
    quantity = line_quantity(ours.stage, ours.quantity, ours.amount)
    measured = ours if isinstance(ours, Measurement) else None
    return StoredLine(
        *(invoice_id, position, "usage", line_type, "onerater", description, quantity, amount),
        subscription=ours.subscription,
        meter=ours.meter or None,
        rate=line_rate(ours.strand),
        period_start=ours.period_start,
        period_end=ours.period_end,
        plan=measured.plan if measured else None,
        catalog_version=measured.catalog_version if measured else None,
        negotiated_price=measured.negotiated_price if measured else None,
        measurement=measured.id if measured and is_linked else None,
        stripe_line_id=stripe_line,
    )


def store_taxed_lines(
    connection: Connection, rows: Sequence[StoredLine], taxed: Sequence[Taxed]
) -> None:
    lines = [
        row._replace(tax_category=category, tax_percent=percent)
        for row, (category, percent) in zip(rows, (tax.rate for tax in taxed), strict=True)
    ]
    store_lines(connection, lines)


def corrections_within(rows: Sequence[StoredLine]) -> list[StoredCorrection]:
    """Ties negative usage to the lines beside it, where those cover all of it."""
    left: dict[object, dict[int, Decimal]] = {}
    corrections = []
    for row in rows:
        if row.measurement is None:
            continue
        lines, wanted = (
            left.setdefault((row.subscription, row.meter, row.period_start), {}),
            -row.amount,
        )
        if wanted < 0:
            lines[row.position] = row.amount
        elif wanted <= sum(lines.values()):
            for charged in reversed(lines):
                if taken := min(wanted, lines[charged]):
                    lines[charged], wanted = lines[charged] - taken, wanted - taken
                    corrections.append(
                        StoredCorrection(row.invoice, row.position, row.invoice, charged, taken)
                    )
    return corrections
