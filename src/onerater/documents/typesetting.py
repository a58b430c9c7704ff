"""Running Typst within a fixed amount of memory, however long the document is.

Typst keeps about 115 kB for each line and up to 3 kB for each character, until ten further
documents have been set. So a long one is set in parts, and each part is pushed out after use.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import typst
from pypdf import PdfReader, PdfWriter

from onerater.documents.fonts import font_families, typst_fonts
from onerater.errors import TooLargeError

_TEMPLATE = Path(__file__).parent / "templates" / "document.typ"

# Weights are in characters of description.
_LINE_WEIGHT = 40
_PART_WEIGHT_MAX = 20_000
_SHORT_WEIGHT_MAX = 5_000
_KEPT_WEIGHT_MAX = 1_500
_DOCUMENTS_KEPT = 10
# Each part embeds the glyphs that it uses. Joining, storing and mailing each copy the whole.
_BYTES_MAX = 20_000_000

_Line = Mapping[str, str]


class _Part(NamedTuple):
    lines: Sequence[_Line]
    lines_before: int
    is_first: bool
    is_last: bool
    pages_before: int = 0
    pages_after: int = 0


def typeset(content: Mapping[str, Any]) -> bytes:
    """Makes a PDF/A-3b from what `page_content` gives. For one thread at a time."""
    shared = json.dumps({name: value for name, value in content.items() if name != "lines"})
    parts = list(_parts(content["lines"]))
    if len(parts) == 1:
        return _compile(shared, parts[0])
    # Every footer gives the number of pages, which is known only once all parts have been set.
    pages = list(_page_counts(shared, parts))
    first, *others = (
        _compile(
            shared, part._replace(pages_before=sum(pages[:n]), pages_after=sum(pages[n + 1 :]))
        )
        for n, part in enumerate(parts)
    )
    # The first part brings the metadata and the colour profile that PDF/A requires.
    writer, joined = PdfWriter(clone_from=BytesIO(first), keep_initial_header=True), BytesIO()
    for other in others:
        writer.append(BytesIO(other))
    writer.write(joined)
    return joined.getvalue()


def is_long(content: Mapping[str, Any]) -> bool:
    return sum(map(_weight, content["lines"])) > _SHORT_WEIGHT_MAX


def _page_counts(shared: str, parts: Sequence[_Part]) -> Iterator[int]:
    size = 0
    for part in parts:
        pdf = _compile(shared, part)
        size += len(pdf)
        if size > _BYTES_MAX:
            raise TooLargeError(f"it would be over the limit of {_BYTES_MAX // 1_000_000} MB.")
        yield len(PdfReader(BytesIO(pdf)).pages)


def _parts(lines: Sequence[_Line]) -> Iterator[_Part]:
    start, weight = 0, 0
    for position, line in enumerate(lines):
        if weight and weight + _weight(line) > _PART_WEIGHT_MAX:
            yield _Part(lines[start:position], start, is_first=start == 0, is_last=False)
            start, weight = position, 0
        weight += _weight(line)
    yield _Part(lines[start:], start, is_first=start == 0, is_last=True)


def _weight(line: _Line) -> int:
    return _LINE_WEIGHT + len(line["description"])


def _compile(shared: str, part: _Part) -> bytes:
    inputs = {
        "document": shared,
        "part": json.dumps(part._asdict()),
        "fonts": json.dumps(font_families()),
    }
    pdf = _compiler().compile(format="pdf", sys_inputs=inputs, pdf_standards="a-3b", pdf_tags=False)
    assert isinstance(pdf, bytes)
    if sum(map(_weight, part.lines)) > _KEPT_WEIGHT_MAX:
        for _ in range(_DOCUMENTS_KEPT + 1):
            typst.compile(b"", font_paths=typst_fonts())
    return pdf


@cache
def _compiler() -> typst.Compiler:
    return typst.Compiler(_TEMPLATE, font_paths=typst_fonts())
