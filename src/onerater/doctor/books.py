"""The catalog, and the seller's details in it."""

from collections.abc import Iterator
from importlib.resources import files
from urllib.parse import urlsplit

from onerater.catalog.pricebook import load_price_book
from onerater.catalog.reader import read_catalog
from onerater.core.db.rows import fetch_value
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.doctor.checks import Check, ok, problem
from onerater.findings.wording import counted
from onerater.mail.smtp import is_loopback
from onerater.stripe.client.gateway import is_configured, is_live

_APPLY = "onerater catalog apply FILE"
_ON_INVOICES = ("street", "city", "postcode")


def check_catalog(engine: Engine) -> Iterator[Check]:
    with engine.db.connection() as connection:
        book = load_price_book(connection)
        do_we_invoice = fetch_value(
            connection,
            bool,
            "SELECT EXISTS (SELECT FROM subscriptions WHERE stripe_sub_id IS NULL)",
        )
    if not book.versions:
        yield problem("catalog", "There is none.", f"onerater init, edit it, then: {_APPLY}")
        return
    catalog, seller = book.catalog, book.seller
    contents = f"{counted(len(catalog.plans), 'plan')} and {counted(len(catalog.meters), 'meter')}"
    yield ok("catalog", f"Version {book.version}, with {contents}.")
    example = read_catalog(files("onerater").joinpath("cli/starter.toml").read_bytes()).seller
    copied = [
        name for name in ("iban", "vat_id") if getattr(seller, name) == getattr(example, name)
    ]
    needed = [*_ON_INVOICES, *(["vat_id"] if seller.tax_percent else [])]
    missing = [name for name in needed if getattr(seller, name) is None]
    sold_in = {each for _, sold in catalog.sold() for each in (sold.currency, *sold.currencies)}
    if not seller.iban and not (seller.accounts and sold_in <= seller.accounts.keys()):
        missing.append("iban")
    remedy = f"Put your own under [seller], then: {_APPLY}"
    if copied:
        detail = f"Our invoices would carry the example's {' and '.join(copied)}."
        yield problem("seller", detail, remedy, fails=_reaches_real_customers(engine.settings))
    if missing:
        detail = f"Our invoices would lack the seller's {', '.join(missing)}."
        yield problem("seller", detail, remedy, fails=bool(do_we_invoice))
    if not (copied or missing):
        own = [f"{each.iban or each.number} ({code})" for code, each in seller.accounts.items()]
        accounts = ", ".join(filter(None, [seller.iban, *own]))
        yield ok("seller", f"{seller.name}, paid into {accounts}.")


def _reaches_real_customers(settings: Settings) -> bool:
    try:
        mail_host = urlsplit(settings.smtp_url or "").hostname
    except ValueError:
        mail_host = None
    is_mailing = mail_host is not None and not is_loopback(mail_host)
    return is_mailing or (is_configured(settings) and is_live(settings))
