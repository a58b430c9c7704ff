"""How any call is made. A write carries an Idempotency-Key, so that it can be retried."""

import uuid
from collections.abc import Iterator
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from onerater.client import replies
from onerater.client.transport import ApiError, Query, Transport
from onerater.errors import InvalidInputError

Reply = TypeVar("Reply")

PREVIEW = {"preview": "true"}


class Requests:
    _transport: Transport

    def _preview_or_write(
        self,
        reply: type[Reply],
        path: str,
        body: object,
        preview: bool,
        confirm: str | None,
        key: str | None,
    ) -> Reply:
        """Posts a change or its preview, which must not use up the key of the real one."""
        if preview:
            return self._write(reply, "POST", path, body, None, query=PREVIEW)
        return self._write(reply, "POST", path, body, key, query=confirming(confirm))

    def _read(self, reply: type[Reply], path: str, query: Query | None = None) -> Reply:
        return msgspec.json.decode(self._call("GET", path, query=query), type=reply)

    def _read_with_etag(self, reply: type[Reply], path: str) -> tuple[Reply, str]:
        response = self._ask("GET", path)
        return msgspec.json.decode(response.content, type=reply), response.headers["etag"]

    def _write(
        self, reply: type[Reply], method: str, path: str, body: object, key: str | None, **more: Any
    ) -> Reply:
        key = key or str(uuid.uuid4())
        content = self._call(
            method, path, body=msgspec.json.encode(body), idempotency_key=key, **more
        )
        return msgspec.json.decode(content, type=reply)

    def _every(
        self, reply: type[replies.Page[Reply]], path: str, **filters: str | None
    ) -> Iterator[Reply]:
        query = {name: value for name, value in filters.items() if value is not None}
        # The server reads an empty filter as none, and would list every customer's.
        if empty := [name for name, value in query.items() if not value and name != "search"]:
            raise InvalidInputError(f"{empty[0]} is empty.")
        page = self._read(reply, path, query)
        yield from page.items
        while page.next:
            page = self._read(reply, path, query | {"after": page.next})
            yield from page.items

    def _call(self, method: str, path: str, **request: Any) -> bytes:
        return self._ask(method, path, **request).content

    def _ask(self, method: str, path: str, **request: Any) -> httpx.Response:
        response = self._transport.request(method, path, **request)
        if not response.is_success:
            raise ApiError(response)
        return response


def given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def confirming(confirmation: str | None) -> dict[str, str]:
    return {} if confirmation is None else {"confirm": confirmation}


def path_of(collection: str, id: str) -> str:
    if not id:
        raise InvalidInputError("The id is empty.")
    # Dots too, or an id of ".." would be a step up the path.
    return f"/{collection}/{quote(id, safe='').replace('.', '%2E')}"
