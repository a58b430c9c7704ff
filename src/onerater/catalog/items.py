"""The names of a subscription's items, as invoice lines carry them."""

BASE = "base"
SEATS = "seats"
# What comes off the others.
DISCOUNT = "discount"

_ADDON_PREFIX = "addon:"


def addon_item(addon: str) -> str:
    """Returns an add-on's name on invoice lines, and among the price book's plans."""
    return _ADDON_PREFIX + addon


def addon_of(item: str) -> str | None:
    """Returns the add-on that `addon_item` gave this name, if it is such a name."""
    return item.removeprefix(_ADDON_PREFIX) if item.startswith(_ADDON_PREFIX) else None
