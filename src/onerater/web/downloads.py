"""Replies that may be too long to keep in memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from io import TextIOWrapper
from tempfile import TemporaryFile
from typing import IO, TextIO

from starlette.responses import StreamingResponse

_CHUNK_BYTES = 1 << 18


def download(
    write: Callable[[TextIO], None],
    media_type: str,
    headers: Mapping[str, str] | None = None,
    encoding: str = "utf-8",
) -> StreamingResponse:
    """Returns a download of the text that `write` writes."""

    def write_encoded(file: IO[bytes]) -> None:
        text = TextIOWrapper(file, encoding, newline="")
        write(text)
        text.detach()

    return download_bytes(write_encoded, media_type, headers)


def download_bytes(
    write: Callable[[IO[bytes]], object], media_type: str, headers: Mapping[str, str] | None = None
) -> StreamingResponse:
    """Returns a download of what `write` writes.

    It goes to a temporary file first, so that a failure is an error and never a short file, and a
    slow reader takes no database connection.
    """
    with ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryFile())
        write(file)
        on_failure.pop_all()
    length = {"Content-Length": str(file.tell())}
    return StreamingResponse(_chunks(file), 200, {**(headers or {}), **length}, media_type)


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk
