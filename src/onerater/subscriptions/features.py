"""What a subscription's plan and add-ons entitle its customer to."""

from onerater.catalog.items import addon_of
from onerater.catalog.plans import Feature
from onerater.catalog.pricebook import PriceBook
from onerater.subscriptions.model import Term


def features_of(term: Term, book: PriceBook) -> dict[str, Feature]:
    """Returns the plan's features, as the latest catalog has them, with those of its add-ons.

    An add-on's number is added times its count. It can switch a feature on, not off,
    and its text replaces the plan's.
    """
    features: dict[str, Feature] = {}
    for plan in term.plans:
        count = term.addons.get(addon_of(plan) or "", 1)
        listed = book.plan(plan).features if plan in book.plan_versions else {}
        for name, value in listed.items():
            earlier = features.get(name)
            if isinstance(value, bool):
                features[name] = value or earlier or False
            elif isinstance(value, int):
                features[name] = value * count + (earlier if isinstance(earlier, int) else 0)
            else:
                features[name] = value
    return features
