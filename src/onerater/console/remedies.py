"""A finding's remedy names commands. Here each becomes the page that does the same."""

import re
import shlex
from typing import NamedTuple

from onerater.console.formats import IN_STRIPE
from onerater.console.rendering import address
from onerater.findings.listing import FindingView

# Shell words, up to the punctuation of the sentence around them.
_COMMAND = re.compile(r"""`?onerater((?: (?:'[^']*'|"'"|[\w@%+=/-]|[.,:](?=\S|$| --))+)+)`?""")

# The label, the page, and the name that the page has for the command's first argument.
_PAGES = {
    "audit": ("Run audit", "/audit", None),
    "bank ignore": ("Ignore entry", "/bank/ignore", "id"),
    "bank match": ("Match entry", "/bank/match", "id"),
    "bank undo": ("Undo entry", "/bank/undo", "id"),
    "clock confirm": ("Resume billing", "/clock/confirm", None),
    "close": ("Closing", "/closing", None),
    "customers update": ("Edit customer", "/customer/edit", "id"),
    "exchange-rates import": ("Upload rates", "/exchange-rates/upload", None),
    "exchange-rates set": ("Enter a rate", "/exchange-rates/enter", None),
    "explain": ("Open invoice", "/invoice", "id"),
    "invoices create": ("One-off invoice", "/customer/invoice", "id"),
    "invoices credit": ("Credit invoice", "/invoice/credit", "id"),
    "invoices pdf": ("Download PDF", "/invoice/pdf", "id"),
    "invoices reissue": ("Reissue invoice", "/invoice/reissue", "id"),
    "invoices send": ("Send again", "/invoice/send", "id"),
    "invoices show": ("Open invoice", "/invoice", "id"),
    "mail send-backlog": ("Send unsent invoices", "/invoices/send-backlog", None),
    "prepaid show": ("Open grant", "/grant", "id"),
    "prepaid withdraw": ("Withdraw", "/grant/withdraw", "id"),
    "reconcile": ("Catch up with Stripe", "/reconcile", None),
    "reopen": ("Closing", "/closing", None),
    "restore adopt": ("Adopt lines", "/restore/adopt", "id"),
    "restore confirm": ("Resume billing", "/restore/confirm", None),
    "restore release": ("Release usage", "/restore/release", "id"),
    "stripe reoffer": ("Bill again", "/invoice/reoffer", "id"),
    "stripe transactions": ("Stripe balance", "/stripe-balance", None),
    "subscriptions move-from-stripe": ("Bill it here", "/subscription/move-from-stripe", "id"),
    "subscriptions move-to-stripe": ("Move to card", "/subscription/move-to-stripe", "id"),
    "subscriptions call-off-move": ("Call it off", "/subscription/call-off-move", "id"),
    "subscriptions approval": ("Review invoice", "/subscription/approve", "id"),
    "subscriptions cancel": ("Cancel subscription", "/subscription/cancel", "id"),
    "subscriptions charge": ("Add charge", "/subscription/charge", "id"),
    "subscriptions release": ("Release", "/subscription/release", "id"),
    "subscriptions show": ("Open subscription", "/subscription", "id"),
    "sweep": ("Next run", "/next-run", None),
    "usage discard-rejected": ("Rejected events", "/parked", None),
    "usage list": ("Usage events", "/usage", "customer"),
    "usage parked": ("Parked usage", "/parked", None),
    "usage rejected": ("Rejected events", "/parked", None),
}


class Piece(NamedTuple):
    text: str
    href: str | None = None
    is_command: bool = False


def remedy_pieces(finding: FindingView) -> list[Piece]:
    """Turns a remedy's commands into links. One that has no page stays a command."""
    pieces = []
    for index, text in enumerate(_COMMAND.split(finding.remedy)):
        pieces += [_as_page(text, finding)] if index % 2 else _with_stripes_pages(text)
    return [piece for piece in pieces if piece.text]


def _with_stripes_pages(text: str) -> list[Piece]:
    parts = enumerate(IN_STRIPE.split(text))
    return [Piece("Open in Stripe", part) if index % 2 else Piece(part) for index, part in parts]


def _as_page(command: str, finding: FindingView) -> Piece:
    words = shlex.split(command)
    for length in (2, 1):
        if found := _PAGES.get(" ".join(words[:length])):
            label, path, argument = found
            rest = words[words.index("--") + 1 :] if "--" in words else words[length:]
            if argument is None:
                customer = finding.customer if "--customer" in words else None
                full = "--full" in words or None
                return Piece(label, address(path, customer=customer, full=full))
            if rest:
                return Piece(label, address(path, **{argument: rest[0]}))
            if finding.subscription and words[0] == "restore":
                return Piece(label, address(path, id=finding.subscription))
            if finding.customer and words[0] == "invoices":
                # With no invoice named, the customer's page lists them.
                path = path if path.startswith("/customer") else "/customer"
                return Piece(label, address(path, id=finding.customer))
    return Piece(f"onerater{command}", is_command=True)
