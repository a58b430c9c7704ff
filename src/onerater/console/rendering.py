"""Templates, addresses and static files."""

import hashlib
import secrets
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from onerater.console import charts, formats
from onerater.console.contracts.faults import in_forms_words
from onerater.findings.wording import counted
from onerater.languages.names import NAMES

ROOT = "/console"
STATIC = Path(__file__).parent / "static"


def address(path: str, /, **query: object) -> str:
    """Builds a console address. Ids travel in the query, where a slash or `..` is only text."""
    given = {name: value for name, value in query.items() if value not in (None, "")}
    return f"{ROOT}{path}?{urlencode(given)}" if given else f"{ROOT}{path}"


def render(template: str, /, **context: object) -> str:
    return _templates.get_template(f"{template}.html").render(context)


def warm_up() -> None:
    """Loads the shared templates and the currency tables, which takes longer than any page."""
    formats.money("0", "EUR")
    for template in ("console", "parts", "tables", "icons", "field", "home"):
        _templates.get_template(f"{template}.html")


_templates = Environment(
    loader=PackageLoader("onerater.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "money": formats.money,
    "quantity": formats.quantity,
    "brief_quantity": formats.brief_quantity,
    "day": formats.day,
    "date": lambda instant: formats.days().day_of(instant),
    "last_day": formats.last_day,
    "moment": formats.moment,
    "linked": formats.linked,
    "with_plain_times": formats.with_plain_times,
    "capitalised": formats.capitalised,
    "detail": formats.detail,
    "words": formats.words,
    "product": formats.product,
    "in_forms_words": in_forms_words,
    "counted": counted,
    "decimal": Decimal,
}
_templates.tests["counting"] = formats.has_quantity
_templates.globals |= {
    "address": address,
    "period": formats.period,
    "bars": charts.bars,
    "languages": NAMES,
    "new_token": secrets.token_urlsafe,
    "style_version": hashlib.sha256((STATIC / "console.css").read_bytes()).hexdigest()[:10],
}
