"""The time that Stripe bills a customer by, which in a sandbox may be a test clock's."""

from datetime import datetime

from onerater.stripe.client.gateway import if_offered
from onerater.stripe.client.session import Session
from onerater.stripe.payloads.fields import to_time


def time_on(session: Session, test_clock: str | None) -> datetime:
    """Returns the test clock's time, or ours if there is none or the key may not read it."""
    if test_clock:
        with if_offered():
            return to_time(
                session.get("/v1/test_helpers/test_clocks/{id}", test_clock)["frozen_time"]
            )
    return session.now()
