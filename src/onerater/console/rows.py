"""Forms whose rows are added and removed. Without scripts, each button sends the whole form.

A field's name is its place, as in `phases.2.discounts.1.value`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from onerater.console.fields import Field

_NAME = re.compile(r"((?:[a-z]+\.\d{1,4}\.){0,5})(.*)", re.ASCII | re.DOTALL)
_ROW = re.compile(r"([a-z]+)\.(\d+)\.")
_OF_EVERY_FORM = ("csrf", "token", "step", "opened", "confirmation")


@dataclass
class Draft:
    """What a form or one of its rows holds, valid or not. Nothing in it is empty but a row."""

    values: dict[str, str] = field(default_factory=dict)
    rows: dict[str, list["Draft"]] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Mapping[str, object], **rows: list["Draft"]) -> "Draft":
        filled = {name: each for name, each in values.items() if each not in (None, "")}
        texts = {
            name: "true" if v is True else str(v) for name, v in filled.items() if v is not False
        }
        return cls(texts, {kind: each for kind, each in rows.items() if each})

    @classmethod
    def sent(cls, form: Mapping[str, object]) -> "Draft":
        """Reads a form's fields, whose rows are in the order in which they come."""
        drafts = {"": cls()}
        for name, value in form.items():
            if name in _OF_EVERY_FORM or not isinstance(value, str):
                continue
            place, leaf = _split(name)
            for row in _ROW.finditer(place):
                if (inner := place[: row.end()]) not in drafts:
                    drafts[inner] = cls()
                    drafts[place[: row.start()]].rows.setdefault(row[1], []).append(drafts[inner])
            if text := value.replace("\r\n", "\n").strip():
                drafts[place].values[leaf] = text
        return drafts[""]


class Row(NamedTuple):
    """A draft at its place, which its fields' names begin with."""

    draft: Draft
    place: str = ""

    def get(self, leaf: str) -> str | None:
        return self.draft.values.get(leaf)

    def rows(self, kind: str) -> list["Row"]:
        drafts = enumerate(self.draft.rows.get(kind, ()), 1)
        return [Row(draft, f"{self.place}{kind}.{number}.") for number, draft in drafts]

    def adding(self, kind: str, label: str, after: int | None = None) -> "Button":
        number = (len(self.rows(kind)) if after is None else after) + 1
        return Button(label, f"add:{self.place}{kind}.{number}.")


class Button(NamedTuple):
    label: str
    step: str


class Buttons(NamedTuple):
    buttons: Sequence[Button]


@dataclass(frozen=True)
class Group:
    """Fields that belong together. A fault may be the whole group's, by its `place`."""

    title: str
    place: str
    items: Sequence["Item"]
    style: Literal["card", "box", "line", "plain"]
    hint: str = ""
    is_removable: bool = False


Item = Field | Group | Buttons


def _labelled(items: Sequence[Item], within: str = "") -> Iterator[tuple[Field | Group, str]]:
    """Yields each field and group with a label that says where it is, as in "Phase 2, Seats"."""
    for item in items:
        if isinstance(item, Field):
            yield item, within + item.label
        elif isinstance(item, Group):
            yield item, within + item.title
            yield from _labelled(item.items, f"{within}{item.title}, ")


class Layout(NamedTuple):
    items: Sequence[Item]
    # The place of the row in which the keyboard goes on after a button.
    focus: str | None = None

    def fields(self) -> list[Field]:
        return [item for item, _ in _labelled(self.items) if isinstance(item, Field)]

    def labels(self) -> dict[str, str]:
        return {
            item.name if isinstance(item, Field) else item.place: label
            for item, label in _labelled(self.items)
        }

    def focused_field(self) -> str | None:
        names = (each.name for each in self.fields())
        return next((n for n in names if self.focus is not None and n.startswith(self.focus)), None)


class Press(NamedTuple):
    """A button that adds or removes a row of some kind."""

    adds: bool
    parent: Row
    kind: str
    position: int

    @classmethod
    def of(cls, step: object, draft: Draft) -> "Press | None":
        verb, _, name = str(step).partition(":")
        path = _ROW.findall(_split(name)[0])
        if verb not in ("add", "remove") or not path:
            return None
        parent = Row(draft)
        for kind, number in path[:-1]:
            if not 1 <= int(number) <= len(rows := parent.rows(kind)):
                return None
            parent = rows[int(number) - 1]
        return cls(verb == "add", parent, path[-1][0], max(int(path[-1][1]) - 1, 0))

    def carry_out(self, first: Sequence[Draft] = ()) -> str:
        """Changes the draft, and returns the place to go on from. A new row follows `first`."""
        rows = self.parent.draft.rows.setdefault(self.kind, [])
        if self.adds:
            rows[self.position : self.position] = [*first, Draft()]
        else:
            del rows[self.position : self.position + 1]
        if not rows:
            del self.parent.draft.rows[self.kind]
            return self.parent.place
        return self.parent.rows(self.kind)[min(self.position + len(first), len(rows) - 1)].place


def _split(name: str) -> tuple[str, str]:
    found = _NAME.fullmatch(name)
    assert found is not None, "the pattern takes any text"
    return found[1], found[2]
