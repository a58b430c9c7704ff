"""Which account of the chart a row of the journal goes to."""

from decimal import Decimal
from functools import cache

from onerater.catalog.accounts import Account
from onerater.catalog.books import BookSettings, Datev, Place, Preset, Rule
from onerater.catalog.seller import TaxCategory
from onerater.exports.presets import preset_rules
from onerater.rating.countries import EU, vat_country

# What rules go by: the product, the tax's category and percentage, and the buyer's country.
Sale = tuple[str | None, TaxCategory | None, str | None, str | None]


class Chart:
    """One catalog's accounts. `fallback` is the preset for a catalog that maps none."""

    def __init__(self, settings: BookSettings, home: str | None, fallback: Preset | None) -> None:
        self.settings, self.home = settings, home
        self.datev = settings.datev or Datev()
        self.preset = settings.chart or (None if settings.accounts else fallback)
        # Those that it was asked for and lacks, though it maps others.
        self.missing: set[Account] = set()
        self.rule_for = cache(self._rule_for)

    def account_for(self, name: Account, sale: Sale) -> str:
        """Returns the chart's account, or else the default name."""
        rule = self.rule_for(name, sale)
        return rule.account if rule else name

    def _rule_for(self, name: Account, sale: Sale) -> Rule | None:
        rules = list(self.settings.accounts.get(name, ()))
        if self.preset:
            rules += preset_rules(self.preset, name, self.datev.account_length)
        found = next((rule for rule in rules if self._fits(rule, sale)), None)
        if found is None and self.settings.accounts:
            self.missing.add(name)
        return found

    def _fits(self, rule: Rule, sale: Sale) -> bool:
        product, category, percent, country = sale
        kind = (product or "").partition(":")[0]
        return (
            rule.product in (None, product, f"{kind}:*")
            and rule.tax_category in (None, category)
            and rule.tax_percent in (None, Decimal(percent or 0))
            and rule.place in (None, self._place_of(country))
            and rule.country in (None, country)
        )

    def _place_of(self, country: str | None) -> Place | None:
        if country is None:
            return None
        if vat_country(country) == vat_country(self.home or ""):
            return "home"
        return "eu" if vat_country(country) in EU else "outside_eu"
