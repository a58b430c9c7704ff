"""The metadata on a usage line: enough to recognise its measurement, or to rebuild it."""

from datetime import datetime
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import msgspec

from onerater.stripe.client.gateway import Json
from onerater.usage.measurements import Measurement, Stage, Strand, Timing

REST_KEY = "onerater_rest_of"

_Instant = Annotated[datetime, msgspec.Meta(tz=True)]


class Tag(msgspec.Struct, frozen=True, omit_defaults=True, rename=lambda name: f"onerater_{name}"):
    measurement: UUID
    subscription: str
    period_start: _Instant
    period_end: _Instant
    quantity: Decimal
    amount: Decimal
    already_credited: Decimal
    part: str
    replaces: UUID | None = None
    # Stripe drops a key whose value is empty, as a later stage's meter is.
    meter: str = ""
    stage: Stage = "usage"
    rate: str = ""
    set_off: Decimal | None = None
    timing: Timing | None = None
    # The version of the contract that priced it, so that a restore can tell if that is lost.
    contract: str = ""

    def __post_init__(self) -> None:
        if (self.stage == "usage") != bool(self.meter):
            raise ValueError("Usage has a meter, and no other stage has.")

    @property
    def strand(self) -> Strand:
        return Strand(self.stage, self.meter, self.rate)


def write_tag(measurement: Measurement) -> dict[str, str]:
    tag = Tag(
        measurement.id,
        measurement.subscription,
        measurement.period_start,
        measurement.period_end,
        measurement.quantity,
        measurement.amount,
        measurement.already_credited,
        str(measurement.part),
        measurement.replaces,
        measurement.meter,
        measurement.stage,
        measurement.rate,
        measurement.set_off or None,
        measurement.timing,
        str(measurement.contract or ""),
    )
    metadata: dict[str, str] = msgspec.to_builtins(tag)
    return metadata


def write_rest_tag(measurement: Measurement) -> dict[str, str]:
    """Returns the metadata of each further credit note of a correction to several lines."""
    return {REST_KEY: str(measurement.id)}


def read_tag(metadata: Json | None) -> Tag | None:
    """Returns the tag, or None if it is mangled. Its line can still be known by its item's id."""
    try:
        return msgspec.convert(metadata, Tag)
    except msgspec.ValidationError:
        return None


def measurement_named_in(metadata: Json | None, key: str = "onerater_measurement") -> UUID | None:
    try:
        return UUID((metadata or {}).get(key) or "")
    except ValueError:
        return None
