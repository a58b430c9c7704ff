"""Refusing to act on something that has changed since the person who acts last saw it."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from onerater.core.engine import Engine
from onerater.errors import ChangedError
from onerater.rating.periods import format_time

# Values as text, by their names.
Facts = dict[str, str]

_DIFFERENCES_SHOWN_MAX = 8


def refuse_if_changed(engine: Engine, subject: str, values: Mapping[str, object]) -> None:
    """Refuses the change if the values are not those that the person saw.

    Call it under the lock of what is about to change, with the values that it has.

    They are compared with those on the form or behind the preview, if there was one. A subject
    reads `customer:acme`.
    """
    seen = engine.seen
    # After the first check, what differs is the operation's own doing.
    if seen is None or subject in seen.checked:
        return
    facts = as_facts(values)
    name = subject[0].upper() + subject[1:].replace(":", " ", 1)
    refuse_differences(name, seen.facts.setdefault(subject, facts), facts, since="you saw it")
    seen.checked.add(subject)


def refuse_differences(what: str, before: Facts, after: Facts, *, since: str) -> None:
    differences = [
        f"{name.replace('_', ' ')} was {old or 'empty'} and is now {new or 'empty'}"
        for name in before | after
        if (old := before.get(name, "")) != (new := after.get(name, ""))
    ]
    if (more := len(differences) - _DIFFERENCES_SHOWN_MAX) > 0:
        differences[_DIFFERENCES_SHOWN_MAX:] = [f"and {more} more"]
    if differences:
        listed = "; ".join(differences)
        raise ChangedError(f"{what} has changed since {since}: {listed}. Nothing was done.")


def as_facts(values: Mapping[str, object]) -> Facts:
    return {name: as_text(value) for name, value in values.items()}


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return format_time(value)
        case Decimal():
            return f"{value:f}"
        case list():
            return ", ".join(map(as_text, value))
    return str(value)
