"""Whether a restricted key may do all that we ask of it. Nothing in the account is changed."""

from collections import defaultdict
from collections.abc import Iterator

from onerater.core.settings import Settings
from onerater.doctor.checks import Check, ok, problem
from onerater.stripe.client.gateway import is_live, require_key
from onerater.stripe.client.permissions import PERMISSIONS, is_granted

_NAME = "stripe permissions"


def check_permissions(settings: Settings) -> Iterator[Check]:
    if not require_key(settings).startswith("rk"):
        yield ok(_NAME, "The key is not restricted.")
        return
    lacking = defaultdict(list)
    for permission in PERMISSIONS:
        is_needed = not (is_live(settings) and "test_helpers" in permission.path)
        if is_needed and not is_granted(settings, permission):
            lacking[permission.only_for].append(permission.name)
    for purpose, names in lacking.items():
        detail = f"The key lacks what is needed for {purpose or 'billing'}: {', '.join(names)}."
        remedy = "Edit the key in Stripe; docs/stripe-account.md lists its permissions."
        yield problem(_NAME, detail, remedy, fails=purpose is None)
    if not lacking:
        yield ok(_NAME, "The restricted key has all that we use.")
