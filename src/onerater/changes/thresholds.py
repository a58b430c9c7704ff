"""Setting the spend at which a subscription's usage is invoiced early; for either rater."""

from decimal import Decimal
from typing import Annotated

from pydantic import Field

from onerater.changes.applying import lock_unchanged, recorded
from onerater.core.engine import Engine
from onerater.core.inputs import Input
from onerater.errors import InvalidInputError, RefusedError
from onerater.rating.money import round_money
from onerater.subscriptions.model import Subscription
from onerater.subscriptions.store.contracts import contracts_of
from onerater.subscriptions.store.subscriptions.contract import set_spend_threshold
from onerater.subscriptions.views import SubscriptionView, view_subscriptions


class SpendThreshold(Input):
    amount: Annotated[Decimal, Field(gt=0, lt=10**12)] | None = Field(
        description="After discounts and prepaid credit, before tax. Null removes the threshold."
    )


def set_threshold(engine: Engine, name: str, request: SpendThreshold) -> SubscriptionView:
    with engine.db.transaction() as connection:
        subscription = lock_unchanged(connection, engine, name)
        stored = contracts_of(connection, [name]).get(name)
        if stored and stored.contract.spend_threshold:
            raise RefusedError(f"The contract of {name!r} sets spend_threshold; amend that.")
        amount = checked_threshold(request.amount, subscription)
        if amount != subscription.spend_threshold:
            with recorded(connection, engine, "spend threshold set", name):
                set_spend_threshold(connection, name, amount)
        return view_subscriptions(connection, [name], engine.now())[0]


def checked_threshold(amount: Decimal | None, subscription: Subscription) -> Decimal | None:
    if amount is not None and amount != round_money(amount, subscription.currency):
        raise InvalidInputError(
            f"spend_threshold: {amount} has more decimal places than {subscription.currency}."
        )
    return amount
