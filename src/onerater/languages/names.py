"""The languages of documents and mail."""

import re
from typing import Literal

from onerater.errors import InvalidInputError

Language = Literal["en", "de", "fr", "nl", "es", "it"]

# In English, and as each calls itself.
NAMES: dict[Language, tuple[str, str]] = {
    "en": ("English", "English"),
    "de": ("German", "Deutsch"),
    "fr": ("French", "Français"),
    "nl": ("Dutch", "Nederlands"),
    "es": ("Spanish", "Español"),
    "it": ("Italian", "Italiano"),
}
_SPELLINGS = {name.casefold(): code for code, names in NAMES.items() for name in (code, *names)}


def check_language(text: str) -> Language:
    """Reads a language's code or name. A region, as in `de-AT`, is ignored."""
    try:
        return _SPELLINGS[re.sub(r"[-_]\w{2,3}$", "", text).casefold()]
    except KeyError:
        raise InvalidInputError(
            f"{text[:40]!r} is not a language of our documents: use one of {', '.join(NAMES)}."
        ) from None
