"""A bank file's bytes as text."""

import codecs

import charset_normalizer

from onerater.core.memory import release_memory_after
from onerater.errors import InvalidInputError

_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(data: bytes, encoding: str | None = None) -> str:
    """Works out the encoding and decodes the file, as neither CSV nor MT940 declares one."""
    # One emoji makes the text take five times the file's size for a moment.
    release_memory_after(len(data))
    is_marked = data.startswith(codecs.BOM_UTF8)
    encodings = [encoding] if encoding and not is_marked else _USUAL_ENCODINGS
    text = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=100).best()
    if text is None:
        raise InvalidInputError(f"The file is not {encoding} text. Correct or clear the encoding.")
    return str(text)
