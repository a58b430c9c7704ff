"""The letterhead: the seller's details that finance may set in the console, without the file."""

from collections.abc import Mapping

from pydantic import ValidationError

from onerater.catalog.model import Catalog
from onerater.catalog.seller import Seller
from onerater.rating.fields import invalid_input

KEYS = (
    *("logo", "language", "register_details", "footer"),
    *("email", "contact", "phone", "legal_id", "electronic_address"),
)
_ACCOUNT = "accounts."


def account_key(currency: str) -> str:
    return _ACCOUNT + currency


def letterhead_of(seller: Seller) -> dict[str, object]:
    """Returns the details that are set, by keys such as `footer` and `accounts.USD`."""
    details = seller.model_dump(include={*KEYS, "accounts"}, exclude_none=True)
    accounts = details.pop("accounts")
    return details | {account_key(currency): each for currency, each in accounts.items()}


def set_in_console(seller: Seller, changes: Mapping[str, object]) -> Seller:
    """Returns the seller with these details, of which None removes one.

    Raises Pydantic's error, so that a form can put each fault beside its field.
    """
    before, changed = letterhead_of(seller), _with(seller, changes)
    marked = [
        key
        for key, value in letterhead_of(changed).items()
        if key in seller.set_in_console or value != before.get(key)
    ]
    return changed.model_copy(update={"set_in_console": tuple(sorted(marked))})


def keeping_what_the_console_set(catalog: Catalog, current: Seller | None) -> Catalog:
    """Adds to a file's catalog the details that the console set and the file does not name.

    Otherwise the next change of a price would take the logo or an account off the invoices.
    """
    in_file, kept = letterhead_of(catalog.seller), {}
    if current:
        in_force = letterhead_of(current)
        kept = {key: in_force[key] for key in current.set_in_console if key not in in_file}
    try:
        seller = _with(catalog.seller, kept | {"set_in_console": tuple(kept)})
    except ValidationError as error:
        raise invalid_input("The seller, with the console's letterhead", error) from None
    return catalog.model_copy(update={"seller": seller})


def _with(seller: Seller, changes: Mapping[str, object]) -> Seller:
    details = seller.model_dump(mode="json")
    for key, value in changes.items():
        table = details["accounts"] if key.startswith(_ACCOUNT) else details
        table.pop(name := key.removeprefix(_ACCOUNT), None)
        if value is not None:
            table[name] = value
    return Seller.model_validate(details)
