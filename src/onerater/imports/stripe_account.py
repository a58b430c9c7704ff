"""Bringing in an existing Stripe account, by the code that takes on a subscription from a webhook.

Usage is ours only from the period that is running, so nothing already billed is billed again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from pydantic import BaseModel, Field

from onerater.catalog.pricebook import PriceBook, load_price_book
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.core.engine import Engine
from onerater.errors import InvalidInputError, RefusedError
from onerater.stripe.client.gateway import Json
from onerater.stripe.client.session import Session, open_session
from onerater.stripe.payloads.fields import dig
from onerater.stripe.payloads.subscriptions import (
    CUSTOMER_KEY,
    StripeSubscription,
    read_metadata,
    read_subscription,
)
from onerater.stripe.store.stripe_progress import note_connection
from onerater.stripe.store.stripe_subscriptions import followed_ids, load_link
from onerater.stripe.subscriptions.following import apply_subscription, is_of_interest
from onerater.stripe_sync.attempts import Attempts
from onerater.stripe_sync.reconcile import reconcile

# Given a stage and its size, if known, it yields a function to call with each step.
Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]

_CUSTOMER_FIELDS = ("id", "name", "email", "address", "preferred_locales", "metadata")


class PriceInUse(BaseModel):
    price: str
    subscriptions: int
    meter: str | None = Field(default=None, description="What the catalog says it stands for.")


class InBothSources(BaseModel):
    customer: str
    stripe_customer: str
    same: list[str] = Field(description="Among id, email, VAT id and name.")


class StripeImport(BaseModel):
    dry_run: bool
    new: int = Field(description="Subscriptions taken on, or that would be.")
    known: int
    left_alone: int = Field(description="On no price that a plan names.")
    invoices: int = Field(default=0, description="Of Stripe's, recorded.")
    unmapped_prices: list[PriceInUse]
    metered_prices: list[PriceInUse] = Field(
        description="Usage is blocked unless a meter is named."
    )
    in_both_sources: list[InBothSources] = Field(description="We bill them, and so does Stripe.")
    failures: dict[str, str]

    @property
    def needs_a_person(self) -> bool:
        is_blocked = any(price.meter is None for price in self.metered_prices)
        return is_blocked or bool(self.in_both_sources or self.failures)


_OURS = """
    SELECT c.id, c.stripe_customer_id, c.name, c.email, c.vat_id, s.id AS subscription
    FROM customers c JOIN subscriptions s ON s.customer = c.id
    WHERE s.stripe_sub_id IS NULL AND s.status IN ('trialing', 'active')
"""


class _Ours(NamedTuple):
    """A customer, with a live subscription that we bill."""

    id: str
    stripe_customer_id: str | None
    name: str
    email: str | None
    vat_id: str | None
    subscription: str


class _Listed(NamedTuple):
    remote: StripeSubscription
    customer: Json
    tax_ids: list[str]


def _silently(stage: str, size: int | None) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda steps: None)


def import_from_stripe(
    engine: Engine, *, dry_run: bool = False, progress: Progress = _silently
) -> StripeImport:
    with open_session(engine) as session:
        connection, as_of, failures = session.connection, session.now(), dict[str, str]()
        book = load_price_book(connection)
        if not book.versions:
            raise RefusedError("Apply a catalog first; its stripe_prices say what to import.")
        with progress("Listing subscriptions", None) as advance:
            listed = list(_live_subscriptions(session, failures, advance))
        known = followed_ids(connection)
        wanted = [
            x for x in listed if x.remote.id in known or is_of_interest(connection, book, x.remote)
        ]
        new = [x for x in reversed(wanted) if x.remote.id not in known]
        result = StripeImport(
            dry_run=dry_run,
            new=len(new),
            known=len(wanted) - len(new),
            left_alone=len(listed) - len(wanted),
            unmapped_prices=_unmapped_prices(book, listed),
            metered_prices=_metered_prices(book, wanted),
            in_both_sources=list(_in_both_sources(connection, listed)),
            failures=failures,
        )
        if dry_run:
            return result
        note_connection(connection, as_of)
        attempts, result.new = Attempts(session), 0
        with progress("Taking them on", len(new)) as advance:
            # Oldest first, so that of two with one tag the earlier gets it.
            for remote, customer, _ in new:
                with attempts.on(remote.id), session.customer_lock(remote.customer):
                    # A webhook may have brought newer word since the list was read.
                    link = load_link(connection, remote.id)
                    result.new += bool(link or apply_subscription(session, remote, as_of, customer))
                advance(1)
        record_activity(connection, engine, "Stripe imported", "stripe", subscriptions=result.new)
    with progress("Recording their invoices", None):
        caught_up = reconcile(engine, full=True)
    result.invoices = caught_up.invoices
    result.failures |= attempts.failures | caught_up.failures
    return result


def _live_subscriptions(
    session: Session, failures: dict[str, str], advance: Callable[[int], None]
) -> Iterator[_Listed]:
    for payload in session.each("/v1/subscriptions", expand=["data.customer.tax_ids"]):
        advance(1)
        try:
            remote, customer = read_subscription(payload), payload["customer"]
        except InvalidInputError as error:
            failures[payload["id"]] = str(error)
            continue
        tax_ids = [entry["value"] for entry in dig(customer, "tax_ids", "data") or ()]
        if remote.ended_at is None:
            yield _Listed(remote, {name: customer.get(name) for name in _CUSTOMER_FIELDS}, tax_ids)


def _unmapped_prices(book: PriceBook, listed: list[_Listed]) -> list[PriceInUse]:
    """Counts the prices of subscriptions that are on no plan, and so leaves add-ons out."""
    counts = Counter(
        item.price for x in listed if not x.remote.is_on_a_plan(book) for item in x.remote.items
    )
    return [PriceInUse(price=price, subscriptions=count) for price, count in counts.most_common()]


def _metered_prices(book: PriceBook, listed: list[_Listed]) -> list[PriceInUse]:
    counts = Counter(item.price for x in listed for item in x.remote.items if item.is_metered)
    return [
        PriceInUse(price=price, subscriptions=count, meter=book.meter_of_stripe_price.get(price))
        for price, count in counts.most_common()
    ]


def _in_both_sources(connection: Connection, listed: list[_Listed]) -> Iterator[InBothSources]:
    ours: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in fetch_all(connection, _Ours, _OURS):
        ids = [row.id, row.stripe_customer_id, row.subscription]
        for mark in _marks(ids, row.email, [row.vat_id], row.name):
            ours[mark].append(row.id)
    same: dict[tuple[str, str], set[str]] = defaultdict(set)
    for remote, customer, tax_ids in listed:
        tag = read_metadata(customer, CUSTOMER_KEY)
        ids = [remote.customer, remote.customer_tag, tag, remote.tag]
        for mark in _marks(ids, customer["email"], [*tax_ids], customer["name"]):
            for name in ours.get(mark, ()):
                same[name, remote.customer].add(mark[0])
    for (name, stripe_customer), what in sorted(same.items()):
        yield InBothSources(customer=name, stripe_customer=stripe_customer, same=sorted(what))


def _marks(
    ids: list[str | None], email: str | None, vat_ids: list[str | None], name: str | None
) -> list[tuple[str, str]]:
    """Lists what a customer can be recognised by, without case or punctuation where those vary."""

    def letters(text: str | None) -> str:
        return "".join(filter(str.isalnum, (text or "").casefold()))

    marks = [("id", id or "") for id in ids] + [("VAT id", letters(id)) for id in vat_ids]
    marks += [("email", (email or "").strip().casefold()), ("name", letters(name))]
    return [mark for mark in marks if mark[1]]
