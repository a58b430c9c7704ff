"""Exchange rates: from the ECB's files, or entered by hand."""

from typing import Annotated

from fastapi import Query

from onerater.api.frame import Acting, Performing, Upload, accepts, file_body, new_router, rewound
from onerater.currencies import recording
from onerater.currencies.ecb import FILE_BYTES_MAX
from onerater.currencies.recording import NewRate, RatesRecorded
from onerater.currencies.views import DayRates, RatesQuery, list_rates

router = new_router("exchange rates")


@router.get("/exchange-rates")
def list_exchange_rates(engine: Acting, query: Annotated[RatesQuery, Query()]) -> DayRates:
    """The rates that hold on a day, and any that are missing."""
    return list_rates(engine, query)


@router.post("/exchange-rates")
def enter_exchange_rate(run: Performing, request: NewRate) -> RatesRecorded:
    return run(lambda engine: recording.enter_rate(engine, request))


@router.post("/exchange-rates/import", openapi_extra=file_body())
@accepts(FILE_BYTES_MAX)
def import_exchange_rates(run: Performing, file: Upload) -> RatesRecorded:
    """Imports the body: the ECB's daily or historical rates, as XML, CSV or ZIP."""
    return run(lambda engine: recording.import_rates(engine, rewound(file).read()))
