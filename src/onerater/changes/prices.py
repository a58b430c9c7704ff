"""Prices negotiated with one customer: usage on either rater, seats only where we hold them."""

from datetime import UTC, datetime
from typing import Self

from pydantic import BaseModel, Field, model_validator

from onerater.activity import record_activity
from onerater.catalog.pricebook import load_price_book
from onerater.db.pool import Connection
from onerater.engine import Engine
from onerater.errors import RefusedError
from onerater.inputs import Id, Input, Text
from onerater.rating.fields import Number
from onerater.rating.periods import format_time, parse_time
from onerater.rating.prices import UsagePrice
from onerater.subscriptions.customers import load_customer

_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC)


class PriceAgreement(Input):
    """With neither price, the customer goes back to the catalog's."""

    plan: Id
    meter: Id | None = Field(default=None, description="Leave it out for the seat price.")
    seat_price: Number | None = None
    usage_price: UsagePrice | None = None
    effective_from: Text | None = Field(
        default=None,
        description="It applies to periods that start then or later. If left out: from now, or "
        "from the first period if the customer is not on the plan yet.",
    )

    @model_validator(mode="after")
    def _price_fits_its_subject(self) -> Self:
        if (self.usage_price if self.meter is None else self.seat_price) is not None:
            raise ValueError("give either seat_price, or meter with usage_price")
        return self


class NegotiatedPriceView(BaseModel):
    plan: str
    meter: str | None
    effective_from: datetime
    seat_price: Number | None
    usage_price: UsagePrice | None


def negotiate_price(
    engine: Engine, customer_id: str, agreement: PriceAgreement
) -> list[NegotiatedPriceView]:
    with engine.db.transaction() as connection:
        customer, book = load_customer(connection, customer_id), load_price_book(connection)
        plan = book.plan_on_sale(agreement.plan)
        if agreement.meter is not None and agreement.meter not in plan.usage:
            raise RefusedError(f"Plan {agreement.plan!r} does not price {agreement.meter!r}.")
        # Locked, so that no sweep bills the old price after the check below.
        affected = connection.execute(
            """
            SELECT id, stripe_sub_id, status FROM subscriptions s WHERE customer = %s
              AND EXISTS (SELECT FROM terms t WHERE t.subscription = s.id AND t.plan = %s)
            ORDER BY id FOR NO KEY UPDATE
            """,
            [customer_id, agreement.plan],
        ).fetchall()
        live = [row for row in affected if row.status != "canceled"]
        if agreement.seat_price is not None and live and all(row.stripe_sub_id for row in live):
            raise RefusedError(
                "Stripe alone prices these seats. Set the price in Stripe: "
                f"https://dashboard.stripe.com/subscriptions/{live[0].stripe_sub_id}"
            )
        start = engine.now() if affected else _ALWAYS
        if agreement.effective_from:
            start = parse_time(agreement.effective_from, customer.timezone)
        _refuse_if_billed(connection, [row.id for row in affected], agreement.meter, start)
        usage_price = agreement.usage_price and agreement.usage_price.model_dump_json()
        connection.execute(
            "INSERT INTO negotiated_prices (customer, plan, meter, effective_from, seat_price,"
            " usage_price, currency) VALUES (%s, %s, %s, %s, %s, %s, %s)",
            [
                customer_id,
                agreement.plan,
                agreement.meter,
                start,
                agreement.seat_price,
                usage_price,
                plan.currency,
            ],
        )
        detail = agreement.model_dump(mode="json", exclude_none=True)
        record_activity(connection, engine, "price negotiated", f"customer:{customer_id}", **detail)
    return list_negotiated_prices(engine, customer_id)


def list_negotiated_prices(engine: Engine, customer_id: str) -> list[NegotiatedPriceView]:
    with engine.db.connection() as connection:
        load_customer(connection, customer_id)
        rows = connection.execute(
            "SELECT * FROM negotiated_prices WHERE customer = %s ORDER BY effective_from, id",
            [customer_id],
        )
        return [NegotiatedPriceView(**row._asdict()) for row in rows]


def _refuse_if_billed(
    connection: Connection, subscription_ids: list[str], meter: str | None, start: datetime
) -> None:
    billed = "usage_periods" if meter else "invoice_lines"
    only_seats = "" if meter else "AND kind = 'subscription' AND rater = 'onerater'"
    [(billed_through,)] = connection.execute(
        f"SELECT max(period_end) FROM {billed}"
        f" WHERE subscription = ANY(%s) AND period_start >= %s {only_seats}",
        [subscription_ids, start],
    )
    if billed_through:
        raise RefusedError(
            f"Periods up to {format_time(billed_through)} are billed at the old price. Start the "
            "new one then, and raise a credit note for any difference."
        )
