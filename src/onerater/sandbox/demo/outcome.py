"""How the story ended, read back from the database and, separately, from the simulator."""

from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, computed_field

from onerater.audit.report import AuditReport
from onerater.audit.run import audit
from onerater.invoices.pdfs import invoice_pdf, pdf_file_name
from onerater.invoices.views import InvoiceView, all_invoices, get_invoice
from onerater.sandbox.demo.story import LATE, MONTHS, Happening, Story


class Total(BaseModel):
    what: str
    database: Decimal
    witness: Literal["simulator", "sender"] | None = Field(
        default=None, description="Who else can count it."
    )
    witnessed: Decimal | None = None

    @property
    def agrees(self) -> bool:
        return self.witnessed in (None, self.database)


class Outcome(BaseModel):
    start: datetime
    end: datetime
    happenings: list[Happening]
    stripe_invoice: InvoiceView
    our_invoice: InvoiceView
    totals: list[Total]
    audit: AuditReport
    pdf: Path

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return self.audit.passed and all(total.agrees for total in self.totals)


def read_outcome(story: Story, folder: Path) -> Outcome:
    engine = story.engine
    invoices = list(all_invoices(engine))
    ours = next(i for i in invoices if i.customer == LATE.id and i.issued_at >= story.month(2))
    pdf = folder / pdf_file_name(ours.number)
    pdf.write_bytes(invoice_pdf(engine, ours.number))
    return Outcome(
        start=story.start,
        end=story.end,
        happenings=story.happenings,
        stripe_invoice=get_invoice(engine, story.crashed_invoice),
        our_invoice=ours,
        totals=[*_money_totals(story, invoices), _envelopes(story, invoices)],
        audit=audit(engine),
        pdf=pdf,
    )


def _money_totals(story: Story, invoices: list[InvoiceView]) -> list[Total]:
    def billed(issuer: str, rater: str, *, is_usage: bool) -> Decimal:
        return _sum(
            line.amount
            for invoice in invoices
            for line in invoice.lines
            if (invoice.issuer, line.rater, line.kind == "usage") == (issuer, rater, is_usage)
        )

    def beside_simulator(what: str, database: Decimal, cents: Iterable[int]) -> Total:
        witnessed = _sum(cents).scaleb(-2)
        return Total(what=what, database=database, witness="simulator", witnessed=witnessed)

    simulated = story.simulator.invoices()
    lines = [line for invoice in simulated for line in invoice["lines"]["data"]]
    return [
        beside_simulator(
            "Stripe's invoices: seats, rated by Stripe",
            billed("stripe", "stripe", is_usage=False),
            (x["amount"] for x in lines if x["parent"]["type"] == "subscription_item_details"),
        ),
        beside_simulator(
            "Stripe's invoices: usage, rated by onerater",
            billed("stripe", "onerater", is_usage=True),
            (x["amount"] for x in lines if x["parent"]["type"] != "subscription_item_details"),
        ),
        beside_simulator(
            "Charged to cards, with tax",
            _sum(i.total for i in invoices if i.issuer == "stripe" and i.status == "paid"),
            (invoice["amount_paid"] for invoice in simulated),
        ),
        Total(
            what="Our invoices: fees, rated by onerater",
            database=billed("onerater", "onerater", is_usage=False),
        ),
        Total(
            what="Our invoices: usage, rated by onerater",
            database=billed("onerater", "onerater", is_usage=True),
        ),
    ]


def _envelopes(story: Story, invoices: list[InvoiceView]) -> Total:
    end = story.month(MONTHS)
    return Total(
        what="Envelopes on all invoices",
        database=_sum(x.quantity for i in invoices for x in i.lines if x.meter == "envelopes"),
        witness="sender",
        witnessed=_sum(r.value for r in story.sent if r.meter == "envelopes" and r.time < end),
    )


def _sum(values: Iterable[str | int]) -> Decimal:
    return sum(map(Decimal, values), Decimal(0))
