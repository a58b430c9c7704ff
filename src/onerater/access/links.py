"""Signed, expiring links to one customer's own page."""

from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated

from itsdangerous import BadData, URLSafeSerializer
from pydantic import BaseModel, Field

from onerater.access.store.link_generations import link_generation, start_link_generation
from onerater.access.store.link_secret import link_secret
from onerater.core.activity import record_activity
from onerater.core.db.pool import Connection
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import NotFoundError
from onerater.subscriptions.store.customers import load_customer

LINK_ROOT = "/billing"


class LinkRequest(Input):
    days: Annotated[int, Field(ge=1, le=366)] = Field(default=30, description="How long it works.")


class CustomerLink(BaseModel):
    url: str = Field(description="Whoever has it sees the customer's invoices and usage.")
    expires_at: datetime


def create_link(engine: Engine, customer: str, request: LinkRequest) -> CustomerLink:
    expires_at = engine.now().replace(microsecond=0) + timedelta(days=request.days)
    with engine.db.transaction() as connection:
        load_customer(connection, customer)
        claims = [customer, int(expires_at.timestamp()), link_generation(connection, customer)]
        token = _signer(connection).dumps(claims)
        subject = f"customer:{customer}"
        record_activity(connection, engine, "link created", subject, expires_at=expires_at)
    url = f"{engine.settings.public_url}{LINK_ROOT}/{token}"
    return CustomerLink(url=url, expires_at=expires_at)


def revoke_links(engine: Engine, customer: str) -> None:
    """Stops every link made for the customer so far from working."""
    with engine.db.transaction() as connection:
        load_customer(connection, customer)
        start_link_generation(connection, customer)
        record_activity(connection, engine, "links revoked", f"customer:{customer}")


def customer_of_link(engine: Engine, token: str) -> str:
    with engine.db.connection() as connection:
        try:
            customer, expires_at, generation = _signer(connection).loads(token)
        except BadData:
            raise NotFoundError(
                "This link is not valid. Check that all of it was copied."
            ) from None
        is_revoked = generation != link_generation(connection, customer)
    if is_revoked or expires_at <= engine.now().timestamp():
        raise NotFoundError("This link has expired. Ask whoever sent it for a new one.")
    return str(customer)


def _signer(connection: Connection) -> URLSafeSerializer:
    secret = link_secret(connection)
    return URLSafeSerializer(secret, "customer link", signer_kwargs={"digest_method": sha256})
