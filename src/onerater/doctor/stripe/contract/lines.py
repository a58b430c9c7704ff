"""Lines like those of usage, under a tag that a running onerater does not take for its own."""

from onerater.stripe.client.gateway import Json
from onerater.stripe.payloads.fields import dig

_TAG = "onerater_contract"


def tag(value: object) -> Json:
    return {_TAG: str(value)}


def usage_line(amount: int, **more: object) -> Json:
    line = {"amount": amount, "description": "Usage", "discountable": False}
    return line | {"metadata": tag(amount), **more}


def tags_of(objects: list[Json]) -> list[str]:
    return sorted(value for one in objects if (value := dig(one, "metadata", _TAG)))
