"""A stand-in for Stripe Billing that the real SDK talks to. See docs/simulator.md."""

from .errors import Refusal
from .faults import Fault
from .quirks import Quirks
from .simulator import Simulator
from .standalone import serve
from .webhooks import Delivery

__all__ = ["Delivery", "Fault", "Quirks", "Refusal", "Simulator", "serve"]
