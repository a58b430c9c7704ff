"""Payments, bank fees and exchange rates."""

import datetime as dt
import uuid
from collections.abc import Sequence
from decimal import Decimal

import msgspec

from onerater.client.calls.requests import PREVIEW, Requests, confirming, given, path_of
from onerater.client.replies import DayRates, Invoice, Payment, RatesRecorded


class MoneyCalls(Requests):
    def record_payment(
        self,
        amount: Decimal | str,
        invoices: Sequence[str],
        *,
        currency: str | None = None,
        settles: Decimal | str | None = None,
        bank_fees: bool = False,
        date: dt.date | None = None,
        note: str | None = None,
        idempotency_key: str | None = None,
    ) -> Payment:
        """Records money that arrived. `settles` is its worth in the invoices' own currency."""
        body = given(amount=amount, invoices=invoices, currency=currency, settles=settles)
        body |= given(bank_fees=bank_fees, date=date, note=note)
        return self._write(Payment, "POST", "/payments", body, idempotency_key)

    def undo_payment(
        self, id: int, *, returned_on: dt.date | None = None, idempotency_key: str | None = None
    ) -> Payment:
        path, body = path_of("payments", str(id)) + "/undo", given(returned_on=returned_on)
        return self._write(Payment, "POST", path, body, idempotency_key)

    def book_bank_fees(
        self,
        number: str,
        *,
        amount: Decimal | str | None = None,
        idempotency_key: str | None = None,
    ) -> Invoice:
        """Books what a payment has left due on the invoice as bank fees."""
        path = path_of("invoices", number) + "/bank-fees"
        return self._write(Invoice, "POST", path, given(amount=amount), idempotency_key)

    def undo_bank_fees(self, number: str, *, idempotency_key: str | None = None) -> Invoice:
        path = path_of("invoices", number) + "/bank-fees"
        return self._write(Invoice, "DELETE", path, {}, idempotency_key)

    def exchange_rates(self, date: dt.date | None = None) -> DayRates:
        """Returns the rates that hold on a day, by default today, and any that are missing."""
        return self._read(DayRates, "/exchange-rates", {"date": str(date)} if date else None)

    def set_exchange_rate(
        self,
        base: str,
        quote: str,
        rate: Decimal | str,
        *,
        date: dt.date | None = None,
        through: dt.date | None = None,
        is_checked: bool = False,
        preview: bool = False,
        confirm: str | None = None,
        idempotency_key: str | None = None,
    ) -> RatesRecorded:
        """Says that one unit of `base` is worth `rate` of `quote`."""
        body = given(base=base, quote=quote, rate=rate, date=date, through=through)
        body["is_checked"] = is_checked
        return self._preview_or_write(
            RatesRecorded, "/exchange-rates", body, preview, confirm, idempotency_key
        )

    def import_exchange_rates(
        self, content: bytes, *, preview: bool = False, confirm: str | None = None
    ) -> RatesRecorded:
        """Imports one of the ECB's files. Importing it again changes nothing."""
        query, key = PREVIEW if preview else confirming(confirm), str(uuid.uuid4())
        path = "/exchange-rates/import"
        reply = self._call("POST", path, body=content, query=query, idempotency_key=key)
        return msgspec.json.decode(reply, type=RatesRecorded)
