"""Turns what the form holds into a contract, and remembers which field gave each key."""

from typing import Any

from pydantic import ValidationError

from onerater.console.contracts.drafts import CLEAR, PRICE_LEAVES, phase_draft, usage_draft
from onerater.console.contracts.faults import Blame
from onerater.console.fields import FieldError, Typed
from onerater.console.rate_fields import read_rates, read_where
from onerater.console.rows import Row
from onerater.errors import InvalidInputError
from onerater.subscriptions.contract import Contract

Keys = dict[str, Any]

SET_ONCE = (
    *("subscription", "currency", "trial_days", "billed_through", "usage_from"),
    *("bill_on_first_of_month", "fees_in_arrears"),
)
_COUNTS = ("seats", "count", "trial_days", "months", "notice_days")
_FLAGS = ("bill_on_first_of_month", "fees_in_arrears", "roll_over")
_UNFITTING = {
    "unit": ("size", "tiers"),
    "package": ("tiers",),
    "graduated": ("price", "size"),
    "volume": ("price", "size"),
}


class Reader:
    """A phase or a usage price that is as the form showed it is kept as `stored` wrote it.

    The form orders rates its own way, and another order would count as another price.
    """

    def __init__(self, stored: Contract | None = None) -> None:
        self.blame = Blame()
        self._faults: dict[str, str] = {}
        phases = stored.as_written()["phases"] if stored else []
        self._phases = [(phase_draft(each), each) for each in phases]
        usage = (pair for each in phases for pair in each.get("usage", {}).items())
        self._usage = [(usage_draft(meter, keys), keys) for meter, keys in usage]

    def contract(self, form: Row, fixed: Keys) -> Contract:
        """`fixed` are the keys that the form has no field for, with None for those left out."""
        own = (key for key in SET_ONCE if key not in fixed)
        keys = self._take(form, "", "po_number", "spend_threshold", "committed_until", *own)
        if renewal := self._take(form, "renewal", "months", "uplift_percent", "notice_days"):
            keys["renewal"] = renewal
            if "months" not in renewal:
                self._faults["months"] = "Say for how long it renews, or empty uplift and notice."
        self.blame.note("renewal", "months")
        self.blame.note("pauses", "pauses")
        if pauses := form.rows("pauses"):
            keys["pauses"] = [
                self._take(row, f"pauses[{n}]", "start", "end") for n, row in enumerate(pauses, 1)
            ]
        phases = enumerate(form.rows("phases"), 1)
        keys["phases"] = [self.phase(row, f"phases[{n}]") for n, row in phases]
        keys |= {key: value for key, value in fixed.items() if value is not None}
        try:
            contract = Contract.model_validate(keys)
        except ValidationError as error:
            raise FieldError(self.blame.invalid(error) | self._faults) from None
        if self._faults:
            raise FieldError(self._faults)
        return contract

    def phase(self, phase: Row, key: str) -> Keys:
        keys = self._take(phase, key, "start", "plan", "seats", "seat_price", "base_price")
        if clear := [n.removeprefix(CLEAR) for n in phase.draft.values if n.startswith(CLEAR)]:
            keys["clear"] = clear
        self.blame.note(f"{key}.clear", f"{phase.place}clear")
        keys |= self._addons(phase, key)
        if usage := self._named(phase.rows("usage"), "meter"):
            keys["usage"] = {m: self._usage_price(r, f"{key}.usage.{m}") for m, r in usage.items()}
            self.blame.note(f"{key}.usage", next(iter(usage.values())).place)
        discounts = enumerate(phase.rows("discounts"), 1)
        if listed := [self._discount(row, f"{key}.discounts[{n}]") for n, row in discounts]:
            keys["discounts"] = listed
            self.blame.note(f"{key}.discounts", f"{phase.rows('discounts')[0].place}value")
        for row in phase.rows("minimum"):
            keys["minimum"] = self._take(row, f"{key}.minimum", "amount", "per", "counts")
        for row in phase.rows("prepaid"):
            keys["prepaid"] = self._take(row, f"{key}.prepaid", "amount", "roll_over")
        self._emptied(phase, keys, "addons", {})
        self._emptied(phase, keys, "discounts", [])
        return next((kept for draft, kept in self._phases if draft == phase.draft), keys)

    def _addons(self, phase: Row, key: str) -> Keys:
        keys: Keys = {}
        for name, row in self._named(phase.rows("addons"), "name").items():
            for table, leaf in (("addons", "count"), ("addon_prices", "price")):
                self.blame.note(f"{key}.{table}", row.place)
                self.blame.note(f"{key}.{table}.{name}", row.place + leaf)
                if text := row.get(leaf):
                    keys.setdefault(table, {})[name] = _value(leaf, text)
            if not (row.get("count") or row.get("price")):
                self._faults[f"{row.place}count"] = "Say how many, or give a price."
        return keys

    def _usage_price(self, usage: Row, key: str) -> Keys:
        keys, name = self._price(usage, key), f"{usage.place}unit_rates"
        rates = []
        try:
            rates += read_rates(Typed({name: usage.get("unit_rates") or ""}), name) or []
        except FieldError as error:
            self._faults |= error.faults
        for number in range(1, len(rates) + 1):
            self.blame.note(f"{key}.rates[{number}]", name, f"Rate {number}: ")
        self.blame.note(f"{key}.rates", name if rates else usage.place)
        for number, row in enumerate(usage.rows("rates"), len(rates) + 1):
            rate = self._price(row, f"{key}.rates[{number}]")
            self.blame.note(f"{key}.rates[{number}].where", f"{row.place}where")
            try:
                rates.append(rate | {"where": read_where(row.get("where") or "")})
            except InvalidInputError as error:
                self._faults[f"{row.place}where"] = str(error)
        if rates:
            keys["rates"] = rates
        self._emptied(usage, keys, "rates", [])
        return next((kept for draft, kept in self._usage if draft == usage.draft), keys)

    def _price(self, price: Row, key: str) -> Keys:
        keys, rows = self._take(price, key, *PRICE_LEAVES), price.rows("tiers")
        self.blame.note(f"{key}.tiers", f"{rows[-1].place}up_to" if rows else f"{price.place}model")
        if rows:
            keys["tiers"] = [
                self._take(row, f"{key}.tiers[{n}]", "up_to", "price", "flat")
                for n, row in enumerate(rows, 1)
            ]
        for leaf in keys.keys() & _UNFITTING.get(keys.get("model", ""), ()):
            name = rows[0].place if leaf == "tiers" else price.place + leaf
            self._faults[name] = "This does not fit how it is priced. Remove it, or change that."
            del keys[leaf]
        return keys

    def _discount(self, discount: Row, key: str) -> Keys:
        kind = "amount" if discount.get("kind") == "amount" else "percent"
        self.blame.note(f"{key}.{kind}", f"{discount.place}value")
        return self._take(discount, key, "on") | {kind: discount.get("value")}

    def _take(self, row: Row, key: str, *leaves: str) -> Keys:
        """Returns the fields that are filled in, of those that are named as their keys are."""
        if row.place:
            self.blame.note(key, row.place)
        for leaf in leaves:
            self.blame.note(f"{key}.{leaf}".removeprefix("."), row.place + leaf)
        return {leaf: _value(leaf, text) for leaf in leaves if (text := row.get(leaf))}

    def _named(self, rows: list[Row], leaf: str) -> dict[str, Row]:
        named: dict[str, Row] = {}
        for row in rows:
            if (name := row.get(leaf)) and named.setdefault(name, row) is not row:
                self._faults[row.place + leaf] = "The phase has this twice. Remove one."
        return named

    def _emptied(self, row: Row, keys: Keys, key: str, empty: object) -> None:
        if row.get(f"no_{key}") and keys.setdefault(key, empty):
            self._faults[f"{row.place}no_{key}"] = "Untick this, or remove those that are listed."


def _value(leaf: str, text: str) -> object:
    if leaf in _COUNTS and text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    return True if leaf in _FLAGS else text
