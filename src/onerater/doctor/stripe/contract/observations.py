"""A question put to Stripe, its answer, and what that means for us."""

from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel, Field

from onerater.stripe.client.gateway import StripeRefusedError

Verdict = Literal["either_way", "as_needed", "broken", "not_tried"]


class Observation(BaseModel):
    topic: str = ""
    question: str
    answer: str
    verdict: Verdict
    is_documented: bool = Field(description="False where Stripe's documentation leaves it open.")


def needed(question: str, is_true: bool | Callable[[], bool]) -> Observation:
    """Observes something that must be true, or we bill wrongly. A refused call is a no."""
    try:
        answer = "yes" if (is_true() if callable(is_true) else is_true) else "no"
    except StripeRefusedError as refusal:
        answer = str(refusal)
    verdict: Verdict = "as_needed" if answer == "yes" else "broken"
    return Observation(question=question, answer=answer, verdict=verdict, is_documented=True)


def either_way(question: str, ask: Callable[[], bool]) -> Observation:
    """Observes something that may be true or not.

    The product is tested with both answers, or never depends on one.
    """
    verdict: Verdict = "either_way"
    try:
        answer = "yes" if ask() else "no"
    except StripeRefusedError as refusal:
        answer, verdict = str(refusal), "not_tried"
    return Observation(question=question, answer=answer, verdict=verdict, is_documented=False)


def not_tried(question: str, why: str) -> Observation:
    return Observation(question=question, answer=why, verdict="not_tried", is_documented=True)


def is_refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except StripeRefusedError:
        return True
    return False
