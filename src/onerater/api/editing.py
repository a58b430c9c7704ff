"""ETag and If-Match: a write is refused, with the difference, if its subject has changed.

An ETag contains the values that were read, so that the refusal can name them.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from fastapi import Depends, Header, Request, Response

from onerater.core.unchanged import Facts, as_facts
from onerater.errors import InvalidInputError

_IfMatch = Annotated[
    str | None,
    Header(description="An ETag that was read before. Refused with 412 if anything differs now."),
]


def set_etag(response: Response, values: Mapping[str, object]) -> None:
    """Sets the ETag to `values`, which the operations pass to `refuse_if_changed`."""
    packed = urlsafe_b64encode(msgspec.json.encode(as_facts(values)))
    response.headers["ETag"] = f'"{packed.decode()}"'


def edits(subject: str) -> list[Any]:
    """Returns the `dependencies` of a route that takes If-Match.

    `subject` reads `customer:{id}`.
    """

    async def expect(request: Request, if_match: _IfMatch = None) -> None:
        if if_match is not None and if_match != "*":
            request.state.expected = {subject.format_map(request.path_params): _unpack(if_match)}

    return [Depends(expect)]


def _unpack(etag: str) -> Facts:
    try:
        # A proxy that compresses a reply marks its ETag as weak.
        return msgspec.json.decode(
            urlsafe_b64decode(etag.removeprefix("W/").strip('"')), type=Facts
        )
    except ValueError:
        raise InvalidInputError("If-Match must be an ETag that this API gave.") from None
