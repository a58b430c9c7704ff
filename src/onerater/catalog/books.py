"""The catalog's `[books]`: the chart of accounts, and what DATEV and Xero need to know."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from onerater.catalog.accounts import Account
from onerater.catalog.fields import Key
from onerater.catalog.items import addon_of
from onerater.catalog.seller import TaxCategoryText, check_country
from onerater.core.inputs import checked_by
from onerater.errors import InvalidInputError
from onerater.rating.fields import FrozenModel, Number, lower_case

Preset = Literal["skr03", "skr04", "xero"]
# Where the buyer is, seen from the seller.
Place = Literal["home", "eu", "outside_eu"]

# With a preset's, a month still fits one of Xero's files.
RULES_MAX = 200
_WHOLE_KINDS = ("plan:*", "addon:*", "meter:*")
_UNNAMED_PRODUCTS = ("prepaid", "charge", "shortfall", "fee_discount", "usage_discount", "other")
# Only their rows name a product or a tax.
_OF_SALES = ("revenue", "deferred_revenue", "accrued_revenue", "prepaid_credit", "tax")


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _an_account(code: str) -> str:
    if not re.fullmatch(r"[^\W_][\w .:/-]{0,99}", code):
        raise ValueError('write an account\'s number or name, as in "8400"')
    return code


def _a_tax_key(key: str) -> str:
    if not re.fullmatch("[0-9]{1,4}", key):
        raise ValueError("write DATEV's key of up to four digits")
    return key


def _as_rules(value: object) -> object:
    if isinstance(value, str | int):
        return [{"account": value}]
    return [value] if isinstance(value, Mapping) else value


_Code = Annotated[str, BeforeValidator(_as_text), AfterValidator(_an_account)]
_Percent = Annotated[Number, Field(le=100)]


class Rule(FrozenModel):
    """An account of the chart, for the rows that meet every condition given."""

    account: _Code
    product: Key | None = None
    tax_category: TaxCategoryText | None = None
    tax_percent: _Percent | None = None
    place: Annotated[Place, BeforeValidator(lower_case)] | None = None
    country: Annotated[str, checked_by(check_country)] | None = None
    # DATEV's BU-Schlüssel, for sales on an account that computes no VAT by itself.
    tax_key: Annotated[str, BeforeValidator(_as_text), AfterValidator(_a_tax_key)] | None = None

    @property
    def conditions(self) -> dict[str, object]:
        return self.model_dump(exclude={"account", "tax_key"}, exclude_none=True)


class Datev(FrozenModel):
    # Beraternummer and Mandantennummer.
    adviser: Annotated[int, Field(ge=1001, le=9_999_999)] | None = None
    client: Annotated[int, Field(ge=1, le=99_999)] | None = None
    fiscal_year_first_month: Annotated[int, Field(ge=1, le=12)] = 1
    # Sachkontenlänge. A debtor has one digit more.
    account_length: Annotated[int, Field(ge=4, le=8)] = 4
    # Added to each debtor number, for accounts longer than those numbers.
    debtor_offset: Annotated[int, Field(ge=0, le=699_999_999)] = 0
    # One debtor for all customers.
    collective_debtor: int | None = None
    # Automatikkonten beyond the standard ones, with the percentage that each computes.
    automatic_accounts: dict[_Code, _Percent] = Field(default_factory=dict)
    # Festschreibung of closed days.
    lock: bool = False

    @property
    def debtors(self) -> range:
        first: int = 10**self.account_length
        return range(first, 7 * first)

    def takes(self, code: str) -> bool:
        """Says whether it is a general ledger account's number."""
        return code.isascii() and code.isdigit() and len(code) <= self.account_length

    @model_validator(mode="after")
    def _collects_on_a_debtor(self) -> Self:
        if self.collective_debtor is not None and self.collective_debtor not in self.debtors:
            raise ValueError(f"collective_debtor must be {self.debtors[0]} to {self.debtors[-1]}")
        return self


class Xero(FrozenModel):
    # The name of the organisation's rate that adds no tax; by default its country's usual one.
    tax_rate: Key | None = None


class BookSettings(FrozenModel):
    chart: Annotated[Preset, BeforeValidator(lower_case)] | None = None
    # The first rule that fits counts, and the preset's come after these.
    accounts: dict[Account, Annotated[tuple[Rule, ...], BeforeValidator(_as_rules)]] = Field(
        default_factory=dict
    )
    datev: Datev | None = None
    xero: Xero | None = None

    def refuse_unknown_products(self, plans: Collection[str], meters: Collection[str]) -> None:
        """Refuses a rule for a product that is not known. `plans` includes the add-ons' items."""
        known = [*_WHOLE_KINDS, *_UNNAMED_PRODUCTS, *(f"meter:{name}" for name in meters)]
        known += [name if addon_of(name) else f"plan:{name}" for name in plans]
        for key, _, rule in self._rules():
            if rule.product and rule.product not in known:
                near = get_close_matches(rule.product, known, n=1)
                fix = f"did you mean {near[0]}?" if near else "write plan:NAME or meter:NAME."
                raise InvalidInputError(f"books.{key}.product: there is no {rule.product!r}; {fix}")

    @field_validator("accounts", mode="before")
    @classmethod
    def _names_are_known(cls, accounts: object) -> object:
        names = get_args(Account)
        for name in accounts if isinstance(accounts, Mapping) else ():
            if name not in names:
                near = get_close_matches(str(name).lower(), names, n=1)
                fix = f"did you mean {near[0]}?" if near else f"use {', '.join(names)}"
                raise ValueError(f"unknown key {name!r:.60}; {fix}")
        return accounts

    @model_validator(mode="after")
    def _each_rule_can_apply(self) -> Self:
        if sum(map(len, self.accounts.values())) > RULES_MAX:
            raise ValueError(f"accounts: use at most {RULES_MAX} rules")
        earlier: dict[Account, list[Rule]] = {}
        for key, name, rule in self._rules():
            if rule.conditions and name not in _OF_SALES:
                raise ValueError(f"{key}: only {', '.join(_OF_SALES)} take conditions")
            if rule.product and name == "tax":
                raise ValueError(f"{key}.product: tax is posted by rate, not by product")
            if rule.tax_key and name != "revenue":
                raise ValueError(f"{key}.tax_key: only revenue takes one")
            before = earlier.setdefault(name, [])
            if any(each.conditions.items() <= rule.conditions.items() for each in before):
                raise ValueError(f"{key}: an earlier rule takes all its rows; move it up")
            before.append(rule)
        return self

    @model_validator(mode="after")
    def _datev_takes_the_accounts(self) -> Self:
        if self.datev or self.chart in ("skr03", "skr04"):
            datev = self.datev or Datev()
            codes = [(f"{key}.account", rule.account) for key, _, rule in self._rules()]
            codes += [("datev.automatic_accounts", code) for code in datev.automatic_accounts]
            for key, code in codes:
                if not datev.takes(code):
                    raise ValueError(
                        f"{key}: DATEV takes a number of up to {datev.account_length} digits, "
                        f"not {code!r}; correct it, or datev.account_length"
                    )
        return self

    def _rules(self) -> Iterator[tuple[str, Account, Rule]]:
        for name, rules in self.accounts.items():
            for number, rule in enumerate(rules, 1):
                yield f"accounts.{name}[{number}]", name, rule
