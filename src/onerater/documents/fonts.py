"""The fonts every PDF is set in, and what becomes of text they cannot draw.

System fonts are never used, so a document looks the same wherever it is made.
"""

from functools import cache, lru_cache
from pathlib import Path

import regex  # type: ignore[import-untyped]
import typst
from fontTools.ttLib import TTFont  # type: ignore[import-untyped]

_FOLDER = Path(__file__).parent / "noto"

# Joiners shape Persian and emoji. Other invisible characters could only reorder or hide text.
_JOINERS = "\u200c\u200d"
_INVISIBLE = regex.compile(rf"(?![{_JOINERS}])\p{{Default_Ignorable_Code_Point}}")
_GRAPHEME = regex.compile(r"\X")


@cache
def typst_fonts() -> typst.Fonts:
    return typst.Fonts(
        include_system_fonts=False, include_embedded_fonts=False, font_paths=[_FOLDER]
    )


def font_families() -> list[str]:
    """Lists all fonts, since Typst's fallback looks only at a grapheme's first character."""
    return sorted(typst_fonts().families(), key=lambda family: (family != "Noto Sans", family))


def printable(text: str) -> str:
    """Spells each character that no font can draw as its code point, such as `[U+13000]`.

    PDF/A forbids the empty box a missing glyph would leave, so Typst would refuse the document.
    """
    lines = [" ".join(line.split()) for line in _INVISIBLE.sub("", text).splitlines()]
    return "\n".join("".join(map(_drawn, _GRAPHEME.findall(line))) for line in lines)


@lru_cache(maxsize=4096)
def _drawn(grapheme: str) -> str:
    # A letter and its marks are shaped together, so one font must have them all.
    if _in_one_font(grapheme):
        return grapheme
    base = grapheme[0] if _in_one_font(grapheme[0]) else ""
    return base + "".join(f"[U+{ord(character):04X}]" for character in grapheme[len(base) :])


def _in_one_font(text: str) -> bool:
    needed = {ord(character) for character in text if character not in _JOINERS}
    return any(needed <= characters for characters in _characters_by_font())


@cache
def _characters_by_font() -> list[frozenset[int]]:
    found = []
    for path in _FOLDER.glob("*.[ot]tf"):
        with TTFont(path, lazy=True) as font:
            # Some fonts map control characters to a blank glyph.
            found.append(frozenset(code for code in font.getBestCmap() if code >= ord(" ")))
    return found
