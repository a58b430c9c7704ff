"""Running the contract's scenarios, each on a test clock of its own."""

import calendar
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from onerater.core.settings import Settings
from onerater.doctor.stripe.contract import balance, changes, disputes, moves, renewals, taxes
from onerater.doctor.stripe.contract.observations import Observation, not_tried
from onerater.doctor.stripe.contract.sandbox import Sandbox, borrowed_sandbox
from onerater.errors import OneraterError, RefusedError
from onerater.stripe.client.gateway import StripeRefusedError, require_key

SCENARIOS: dict[str, Callable[[Sandbox], Iterator[Observation]]] = {
    "renewals": renewals.try_renewals,
    "tax rates": taxes.try_tax_rates,
    "Stripe Tax": taxes.try_stripe_tax,
    "unpaid changes": changes.try_unpaid_changes,
    "pauses": changes.try_pauses,
    "moving to Stripe": moves.try_moving_to_stripe,
    "agreed fees": moves.try_agreed_fees,
    "billing days": moves.try_billing_days,
    "moving from Stripe": moves.try_moving_from_stripe,
    "disputes": disputes.try_disputes,
    "fees": balance.try_balance,
}

_BROWSER = "needs a person in a browser"
# What we rely on, and an API key alone cannot bring about.
OUT_OF_REACH = {
    "Does a completed Checkout session contain its succeeded setup intent?": _BROWSER,
    "Does iDEAL or Bancontact in Checkout leave a SEPA debit that can be charged?": _BROWSER,
    "Is a card that needed authentication in Checkout then charged off session?": _BROWSER,
    "Does a cancellation in the customer portal show as the customer's?": _BROWSER,
    "Is a SEPA debit that fails after it was paid a lost dispute?": "needs a payer's mandate",
    "Does a payout that fails make a balance transaction?": "needs a bank account that fails",
    "Does an empty `discounts` keep a customer's coupon off?": "the API cannot give one a coupon",
    "Does a usage-only invoice take a fee or a part transfer?": "needs a connected account",
    "Does a restricted key get 403 before 404?": "needs a key that lacks a permission",
    "Is a call that was answered with 500 executed at most once?": "cannot be provoked",
}


class ContractReport(BaseModel):
    passed: bool
    observations: list[Observation]
    error: str | None = Field(description="Why it, or one of its topics, stopped early.")
    left_behind: list[str]


def check_contract(
    settings: Settings,
    now: datetime,
    on_step: Callable[[int], None] = lambda count: None,
    topics: Iterable[str] = SCENARIOS,
) -> ContractReport:
    if not require_key(settings).startswith(("sk_test_", "rk_test_")):
        raise RefusedError(
            "The contract check makes customers and charges them, so it needs a sandbox's key: "
            "set ONERATER_STRIPE_API_KEY to one that starts with sk_test_."
        )
    # A leap day, with the ends of months of every length just ahead.
    year = next(y for y in range(now.year + 1, now.year + 9) if calendar.isleap(y))
    start = datetime(year, 2, 29, 12, tzinfo=UTC)
    seen, left_behind, errors = list[Observation](), list[str](), list[str]()
    for topic in topics:
        try:
            with borrowed_sandbox(settings, start, left_behind) as sandbox:
                for observation in SCENARIOS[topic](sandbox):
                    seen.append(observation.model_copy(update={"topic": topic}))
                    on_step(1)
        except OneraterError as fault:
            errors.append(f"{topic}: {fault}")
            # A refusal concerns one topic; a bad key or an outage would stop every one.
            if not isinstance(fault, StripeRefusedError):
                break
    seen += [
        not_tried(*pair).model_copy(update={"topic": "other"}) for pair in OUT_OF_REACH.items()
    ]
    return ContractReport(
        passed=not (errors or left_behind or any(o.verdict == "broken" for o in seen)),
        observations=seen,
        error=" ".join(errors) or None,
        left_behind=left_behind,
    )
