"""The seller's letterhead: logo, small print, contact and an account for each currency."""

from collections.abc import Mapping

from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.responses import Response

from onerater.catalog.letterhead import KEYS, account_key, letterhead_of
from onerater.catalog.logo import LOGO_BYTES_MAX, Logo, logo_from
from onerater.catalog.model import Catalog
from onerater.catalog.pricebook import load_price_book
from onerater.catalog.seller import Account
from onerater.catalog.store.logos import find_logo
from onerater.console.fields import Field, FieldError, Typed, heading, sentence
from onerater.console.forms import Done, Form, form
from onerater.console.frame import Visit, page
from onerater.console.rendering import address
from onerater.errors import InvalidInputError, NotFoundError, TooLargeError
from onerater.languages.names import NAMES
from onerater.repricing.catalog.letterhead import SUBJECT, edit_letterhead
from onerater.repricing.catalog.versions import current_catalog

_BACK = address("/letterhead")
_ABOUT = (
    "Issued invoices keep what they have. A detail that the catalog's file also names goes back "
    "to the file's value when that is next applied."
)
# Well over the logo's limit, so that a photo is refused in the form and not by the server.
_UPLOAD_BYTES_MAX = 20 * LOGO_BYTES_MAX


@page("/letterhead", "invoices")
def letterhead(visit: Visit) -> Response:
    with visit.engine.db.connection() as connection:
        book = load_price_book(connection)
    if not book.versions:
        return visit.show("letterhead", seller=None)
    return visit.show("letterhead", seller=book.seller, currencies=_currencies(book.catalog))


@page("/letterhead/logo", "invoices")
def logo(visit: Visit) -> Response:
    digest = current_catalog(visit.engine).seller.logo
    with visit.engine.db.connection() as connection:
        if digest and (png := find_logo(connection, digest)):
            return Response(png, media_type="image/png")
    raise NotFoundError("There is no logo.")


@form("/letterhead/edit", "invoices", bytes_max=_UPLOAD_BYTES_MAX)
def edit(visit: Visit) -> Form:
    now = current_catalog(visit.engine).seller

    def act(typed: Typed) -> Done:
        # Browsers end a line with CR LF.
        texts = {name: text.replace("\r\n", "\n") for name, text in typed.items()}
        changes = {key: texts.get(key) for key in KEYS if key != "logo" or "no_logo" in typed}
        if changes["language"] == (now.language or "en"):
            del changes["language"]
        return _save(visit, changes, _uploaded_logo(visit))

    languages = {str(key): name for key, (name, _) in NAMES.items()}
    fallback = "For customers who have none of their own."
    image = f"PNG or JPEG, up to {LOGO_BYTES_MAX // 1000} kB."
    by_law = "Legal form, register, number and directors, as your law asks. Up to four lines."
    fields = [
        Field("logo", "New logo", "file", hint=image, width=3),
        Field("language", "Language", "select", now.language, fallback, languages, width=3),
        *([Field("no_logo", "Remove the logo", "checkbox")] if now.logo else []),
        Field("register_details", "Register details", "lines", now.register_details, by_law),
        Field("footer", "Footer", "lines", now.footer, "Up to four lines. It is not translated."),
        heading("For e-invoices"),
        Field("contact", "Contact", value=now.contact, width=2),
        Field("email", "Email", "email", now.email, width=2),
        Field("phone", "Telephone", value=now.phone, width=2),
        Field("legal_id", "Company number", value=now.legal_id, width=3),
        Field("electronic_address", "Peppol id", value=now.electronic_address, width=3),
    ]
    edits = {SUBJECT: letterhead_of(now)}
    return Form("Edit the letterhead", "Save", _BACK, act, fields, about=_ABOUT, edits=edits)


@form("/letterhead/account", "invoices")
def edit_account(visit: Visit) -> Form:
    catalog = current_catalog(visit.engine)
    currency = visit.choice("currency", {each: each for each in _currencies(catalog)})
    now = catalog.seller.accounts.get(currency) or Account.model_construct()

    def act(typed: Typed) -> Done:
        account = typed.read(Account).model_dump() if typed else None
        return _save(visit, {account_key(currency): account})

    fields = [
        Field("iban", "IBAN", value=now.iban, width=4),
        Field("bic", "BIC", value=now.bic, width=2),
        Field("bank", "Bank", value=now.bank),
        heading("Without an IBAN"),
        Field("number", "Account number", value=now.number, width=3),
        Field("bank_code", "Routing number or sort code", value=now.bank_code, width=3),
    ]
    about = f"Leave it all empty for the usual account. {_ABOUT}"
    edits = {SUBJECT: letterhead_of(catalog.seller)}
    return Form(f"The account for {currency}", "Save", _BACK, act, fields, about=about, edits=edits)


def _currencies(catalog: Catalog) -> list[str]:
    """Returns those that anything is sold in, or that have an account."""
    sold = {each for _, item in catalog.sold() for each in (item.currency, *item.currencies)}
    return sorted({catalog.seller.books_currency, *catalog.seller.accounts, *sold})


def _uploaded_logo(visit: Visit) -> Logo | None:
    file = visit.form.get("logo")
    if not isinstance(file, UploadFile) or not file.filename:
        return None
    try:
        return logo_from(file.file.read(LOGO_BYTES_MAX + 1))
    except (InvalidInputError, TooLargeError) as error:
        raise FieldError({"logo": sentence(str(error).removeprefix("seller.logo: "))}) from None


def _save(visit: Visit, changes: Mapping[str, object], logo: Logo | None = None) -> Done:
    try:
        edit_letterhead(visit.engine, changes, logo)
    except ValidationError as error:
        raise FieldError.of(error) from None
    return Done("Saved.")
