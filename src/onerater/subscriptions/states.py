"""The states of a subscription, and the transitions that may lead from one to another.

An operation refuses what a person may not do before it gets here, so a transition that is not in
the table is a bug.
"""

from typing import Literal, NamedTuple, cast

# The schema allows no other status while we are the rater. `moving` is on its way to Stripe.
OurStatus = Literal["trialing", "active", "moving", "canceled"]
# Stripe's status is stored as it gives it. Any that is not named here counts as live.
StripeState = Literal["incomplete in Stripe", "live in Stripe", "ended in Stripe"]
State = Literal["new", OurStatus, StripeState]

Event = Literal[
    "create",
    "bill",
    "start move to Stripe",
    "call off move to Stripe",
    "give to Stripe",
    "mirror Stripe",
    "take from Stripe",
]

ENDED_IN_STRIPE = ("canceled", "incomplete_expired")


class Transition(NamedTuple):
    before: tuple[State, ...]
    after: tuple[State, ...]


# The states in which the sweep bills its periods.
RUNNING: tuple[State, ...] = ("trialing", "active")
_IN_STRIPE: tuple[State, ...] = ("incomplete in Stripe", "live in Stripe", "ended in Stripe")

TRANSITIONS: dict[Event, Transition] = {
    "create": Transition(("new",), (*RUNNING, *_IN_STRIPE)),
    # A move that is called off leaves even a trial `active`, until its next boundary.
    "bill": Transition(RUNNING, (*RUNNING, "canceled")),
    "start move to Stripe": Transition(RUNNING, ("moving",)),
    "call off move to Stripe": Transition(("moving",), ("active",)),
    # With or without a move: anyone can tag a Stripe subscription with the id of one of ours.
    "give to Stripe": Transition((*RUNNING, "moving", "canceled", "ended in Stripe"), _IN_STRIPE),
    # Webhooks come in any order, and a restore skips some, so nothing that Stripe says is refused.
    "mirror Stripe": Transition(_IN_STRIPE, _IN_STRIPE),
    "take from Stripe": Transition(("incomplete in Stripe", "ended in Stripe"), ("active",)),
}


class ImpossibleTransitionError(RuntimeError):
    """A bug: the code tried a transition that `TRANSITIONS` does not have."""


def state_of(status: str, stripe_sub_id: str | None) -> State:
    if stripe_sub_id is None:
        return cast(OurStatus, status)
    if status in ENDED_IN_STRIPE:
        return "ended in Stripe"
    return "incomplete in Stripe" if status == "incomplete" else "live in Stripe"


def check_transition(subscription_id: str, event: Event, before: State, after: State) -> None:
    allowed = TRANSITIONS[event]
    if before not in allowed.before or after not in allowed.after:
        raise ImpossibleTransitionError(
            f"{subscription_id!r} cannot go from {before!r} to {after!r} by {event!r}."
        )
