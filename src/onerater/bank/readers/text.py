"""A bank file's bytes as text."""

import charset_normalizer

from onerater.errors import InvalidInputError
from onerater.memory import release_memory

_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_LARGE_BYTES = 5_000_000


def decode(data: bytes, encoding: str | None = None) -> str:
    """Neither CSV nor MT940 declares its encoding."""
    if len(data) > _LARGE_BYTES:
        release_memory()  # One emoji makes the text take five times the file's size for a moment.
    encodings = [encoding] if encoding else _USUAL_ENCODINGS
    text = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=100).best()
    if text is None:
        raise InvalidInputError(f"The file is not {encoding} text. Correct or clear the encoding.")
    return str(text)
