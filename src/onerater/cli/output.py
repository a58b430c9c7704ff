"""Printing. Users' text passes through `plain`, so it is never markup or a terminal escape."""

import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime, time
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel
from pydantic_core import to_json
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from onerater.core.paging import Page
from onerater.rating.periods import format_time

# Control characters, and those that reorder the rest of a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f]")
# Column widths are settled by this many rows at a time, so that any table streams.
_ROWS_MEASURED = 1_000
_PADDED_WIDTH_MAX = 60

Item = TypeVar("Item")
# Set while a preview is printed: what confirming it takes.
CONFIRMATION: ContextVar[str | None] = ContextVar("confirmation", default=None)


def plain(value: object) -> str:
    match value:
        case str() if value.isascii() and value.isprintable():
            return value
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            stamp = format_time(value.replace(microsecond=0))
            return stamp.removesuffix(f"T{time.min}Z")
        case list() | tuple():
            return ", ".join(map(plain, value))
        case dict():
            return plain([f"{name}={plain(each)}" for name, each in sorted(value.items())])
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], str(value))


def say(text: str = "") -> None:
    print(_plain_lines(text))


def warn(text: str) -> None:
    """Prints to standard error, which keeps standard output fit for a pipe."""
    print(_plain_lines(text), file=sys.stderr)


def print_json(value: object, **arrays: Iterator[object]) -> None:
    """Prints JSON, streaming an iterator as an array and `arrays` as further keys of an object."""
    if (confirmation := CONFIRMATION.get()) and isinstance(value, BaseModel):
        value = value.model_dump(mode="json") | {"confirmation": confirmation}
    if isinstance(value, Iterator):
        _stream_array(value)
    elif arrays:
        sys.stdout.write(_as_json(value, indent=2).removesuffix("\n}"))
        for name, items in arrays.items():
            sys.stdout.write(f',\n  "{name}": ')
            _stream_array(items)
        sys.stdout.write("\n}")
    else:
        sys.stdout.write(_as_json(value, indent=2))
    print()


def print_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    right: Collection[str] = (),
    empty: str = "None.",
) -> None:
    """Prints a table, with nothing cut short or wrapped. `right` names the headings of numbers."""
    remaining = (list(map(plain, row)) for row in rows)
    widths, is_first = [0] * len(headings), True

    def lines(block: Sequence[Sequence[str]]) -> list[str]:
        columns = []
        for column, cells in enumerate(zip(*block, strict=True)):
            lengths = list(map(len if all(map(str.isascii, cells)) else cell_len, cells))
            width = widths[column] = min(_PADDED_WIDTH_MAX, max(widths[column], *lengths))
            pad = str.rjust if headings[column] in right else str.ljust
            pairs = zip(cells, lengths, strict=True)
            columns.append([pad(cell, width + len(cell) - length) for cell, length in pairs])
        return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]

    while block := list(islice(remaining, _ROWS_MEASURED)):
        shown = lines([headings, *block] if is_first else block)
        if is_first:
            Console().print(Text(shown.pop(0), "bold"), soft_wrap=True)
            is_first = False
        print("\n".join(shown))
    if is_first:
        say(empty)


def print_list(
    items: Iterable[BaseModel],
    fields: Sequence[str],
    as_json: bool,
    *,
    right: Collection[str] = (),
    empty: str = "None.",
) -> None:
    """Prints whole items as a JSON array, or the named fields as a table."""
    if as_json:
        print_json(iter(items))
        return
    rows = ([getattr(item, field) for field in fields] for item in items)
    headings = [_heading(field) for field in fields]
    print_table(headings, rows, right=[_heading(field) for field in right], empty=empty)


def print_fields(fields: BaseModel | Mapping[str, object]) -> None:
    """Prints the fields one to a line, leaving out those that are empty."""
    shown = {_heading(name): plain(value) for name, value in dict(fields).items()}
    width = max(map(len, shown), default=0)
    for name, value in shown.items():
        if value:
            print(f"{name:{width}}  {value}")


def every_item(page_after: Callable[[str | None], Page[Item]]) -> Iterator[Item]:
    page = page_after(None)
    yield from page.items
    while page.next:
        page = page_after(page.next)
        yield from page.items


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a bar on standard error, if that is a terminal. Yields a function to advance it."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(plain(description), total=total)
        yield lambda steps: bar.advance(task, steps)


def _stream_array(items: Iterator[object]) -> None:
    separator = "[\n"
    for item in items:
        sys.stdout.write(separator + _as_json(item))
        separator = ",\n"
    sys.stdout.write("[]" if separator == "[\n" else "\n]")


def _plain_lines(text: str) -> str:
    return "\n".join(map(plain, text.split("\n")))


def _heading(field: str) -> str:
    return field.replace("_", " ").capitalize()


def _as_json(value: object, indent: int | None = None) -> str:
    text = to_json(value, indent=indent).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
