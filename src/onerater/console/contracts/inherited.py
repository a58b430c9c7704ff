"""What each phase of the form inherits, by the rules that billing follows."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from onerater.changes.contracts.inheritance import Terms, terms_after
from onerater.console.contracts.drafts import phase_draft
from onerater.console.contracts.reading import Reader
from onerater.console.formats import capitalised
from onerater.console.rows import Draft, Press, Row
from onerater.errors import InvalidInputError
from onerater.subscriptions.contract import PhaseTerms
from onerater.subscriptions.contract_wording import phase_in_words
from onerater.subscriptions.phases import Phase

# No term's wording depends on when its phase starts.
_ANY_START = datetime(2000, 1, 1, tzinfo=UTC)
_WHOLE = ("seat_price", "base_price", "discounts", "minimum", "prepaid")


def inherited_by_phases(form: Row) -> list[Terms | None]:
    """Returns the terms before each phase, or None after one that cannot be read yet."""
    found: list[Terms | None] = [{}]
    for number, phase in enumerate(form.rows("phases"), 1):
        before, keys = found[-1], Reader().phase(phase, "") | {"start": _ANY_START}
        try:
            written = PhaseTerms.model_validate(keys)
            found.append(None if before is None else terms_after(before, written, number))
        except (ValidationError, InvalidInputError):
            found.append(None)
    return found[:-1]


def clearable(terms: Terms, currency: str) -> Iterator[tuple[str, str]]:
    """Yields each term that a phase can end, by its key and in words."""

    def words(**some: Any) -> str:
        phase = Phase(_ANY_START, **some)
        return capitalised(", then ".join(phase_in_words(phase, currency, "UTC")))

    for name, count in terms.get("addons", {}).items():
        yield f"addons.{name}", words(addons={name: count})
    for name, price in terms.get("addon_prices", {}).items():
        yield f"addon_prices.{name}", f"The price of {name}, {price:f} {currency}"
    for meter, keys in terms.get("usage", {}).items():
        yield f"usage.{meter}", words(usage={meter: keys})
    for key in _WHOLE:
        if terms.get(key) not in (None, ()):
            yield key, words(**{key: terms[key]})


def rows_to_keep(press: Press, form: Row) -> list[Draft]:
    """Returns the inherited add-ons or discounts that go before a phase's first own one.

    A phase's list replaces the inherited one, and nobody who adds to it means to lose that.
    """
    phase, kind = press.parent, press.kind
    places = [each.place for each in form.rows("phases")]
    if not press.adds or phase.place not in places or phase.rows(kind):
        return []
    terms = inherited_by_phases(form)[places.index(phase.place)] or {}
    if phase.get(f"no_{kind}") or phase.get(f"clear:{kind}"):
        phase.draft.values.pop(f"no_{kind}", None)
        return []
    addons = terms.get("addons", {}).items()
    written = {
        "addons": {name: n for name, n in addons if not phase.get(f"clear:addons.{name}")},
        "discounts": [
            {"on": each.on}
            | ({"percent": each.percent} if each.percent else {"amount": each.amount})
            for each in terms.get("discounts", ())
        ],
    }
    return phase_draft(written).rows.get(kind, [])
