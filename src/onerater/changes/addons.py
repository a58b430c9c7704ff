"""Which add-ons a subscription may have."""

from collections.abc import Collection, Mapping

from onerater.catalog.items import addon_item
from onerater.catalog.pricebook import PriceBook
from onerater.errors import RefusedError


def check_addons(
    book: PriceBook,
    plan: str,
    addons: Mapping[str, int],
    currency: str,
    already: Collection[str] = (),
) -> dict[str, int]:
    """Returns those whose count is not zero, and refuses any that cannot be billed with the plan.

    Those that it has `already` need not be on sale any more.
    """
    wanted = {name: count for name, count in sorted(addons.items()) if count}
    priced_by = dict.fromkeys(book.plan(plan).usage, f"plan {plan!r}")
    for name in wanted:
        if name not in already:
            _refuse_unless_on_sale(book, name, currency)
        addon = book.plan(addon_item(name))
        if addon.interval != book.plan(plan).interval:
            raise RefusedError(
                f"addons.{name}: it is billed by the {addon.interval}, and plan {plan!r} by the "
                f"{book.plan(plan).interval}. Take one of the plan's interval in its place."
            )
        for meter in addon.usage:
            if meter in priced_by:
                raise RefusedError(
                    f"addons.{name}: it prices {meter}, and so does {priced_by[meter]}. "
                    "Leave the meter to one of them in the catalog."
                )
            priced_by[meter] = f"add-on {name!r}"
    return wanted


def _refuse_unless_on_sale(book: PriceBook, name: str, currency: str) -> None:
    priced = book.addon_on_sale(name).as_plan().in_currency(currency)
    if priced is None:
        raise RefusedError(f"addons.{name}: it is not sold in {currency}.")
    if not priced.can_be_billed_by_us:
        raise RefusedError(f"addons.{name}: it is priced only in Stripe; give it a price first.")
