"""Exchange rates: those of a day, the ECB's file, and entering one by hand."""

from starlette.datastructures import UploadFile
from starlette.responses import Response

from onerater.console.fields import Field, FieldError, Typed
from onerater.console.forms import Done, Form, Panel, form
from onerater.console.frame import FORM_BYTES_MAX, Visit, page
from onerater.console.rendering import address
from onerater.currencies.ecb import FILE_BYTES_MAX
from onerater.currencies.recording import NewRate, enter_rate, import_rates
from onerater.currencies.views import RatesQuery, list_rates

_BACK = address("/exchange-rates")


@page("/exchange-rates", "bank")
def exchange_rates(visit: Visit) -> Response:
    query = Typed(visit.options).read(RatesQuery)
    return visit.show("exchange_rates", found=list_rates(visit.engine, query))


@form("/exchange-rates/upload", "bank", bytes_max=FILE_BYTES_MAX + FORM_BYTES_MAX)
def upload(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        file = visit.form.get("file")
        if not isinstance(file, UploadFile) or not (data := file.file.read()):
            raise FieldError({"file": "Choose a file that is not empty."})
        return Done(import_rates(visit.engine, data).summary)

    hint = "Daily or historical, as XML, CSV or ZIP. Rates that you imported before are skipped."
    fields = [Field("file", "The ECB's file", "file", hint=hint, is_required=True)]
    about = "Download the euro foreign exchange reference rates from the European Central Bank."
    return Form("Upload exchange rates", "Upload", _BACK, act, fields, about=about)


@form("/exchange-rates/enter", "bank")
def enter(visit: Visit) -> Form:
    def act(typed: Typed) -> Done:
        return Done(enter_rate(visit.engine, typed.read(NewRate)).summary)

    def preview(typed: Typed) -> Panel:
        rate = typed.read(NewRate)
        summary = enter_rate(visit.engine, rate).summary
        return Panel("sentence", f"1 {rate.base} = {rate.rate:f} {rate.quote}. {summary}")

    known = list_rates(visit.engine, RatesQuery())
    needed = next(iter(known.missing), None)
    fields = [
        Field("base", "One unit of", value=known.accounting_currency, is_required=True, width=2),
        Field("rate", "Is worth", "number", is_required=True, width=2),
        Field("quote", "In currency", value=needed and needed.currency, is_required=True, width=2),
        Field("date", "Day", "date", needed and needed.first_day, "Today, if empty.", width=3),
        Field("through", "Last day", "date", hint="Only for a rate of several days.", width=3),
        Field("is_checked", "It is right, even if a known rate is far off", "checkbox"),
    ]
    about = "It counts before the ECB's rate of that day. What has a rate already keeps it."
    return Form("Enter an exchange rate", "Save rate", _BACK, act, fields, preview, about)
