"""The types of invoice line, and what the rest of the code needs to know of each.

The CHECK on `invoice_lines.type` lists the same types, and a test compares the two.
"""

from typing import Literal, NamedTuple, assert_never, get_args

LineKind = Literal["subscription", "usage", "adjustment"]
LineType = Literal[
    "seats",
    "base_fee",
    "addon",
    "fee_discount",
    "unused_time",
    "remaining_time",
    "usage",
    "early_usage",
    "late_usage",
    "usage_correction",
    "usage_discount",
    "shortfall",
    "prepaid_draw",
    "prepaid_purchase",
    "charge",
    "credit",
    "reissued",
    "imported",
    "proration",
    "other",
]


class Traits(NamedTuple):
    kind: LineKind
    # It bills a period of seats or other fees, prorates one, or discounts it.
    is_for_seats: bool = False
    # The sweep ties it to the earlier lines for the same seats or usage.
    follows_earlier_lines: bool = False
    # It only ever gives back, so a document that has it at zero says nothing.
    only_gives_back: bool = False
    # No sweep corrects it, and a negative one corrects nothing.
    stands_alone: bool = False
    # A person makes it from a line that is issued already. No sweep raises it.
    is_made_from_a_line: bool = False
    # It comes off each of the charges beside it in proportion.
    is_discount: bool = False
    # Where it is negative, it stays a line of its own when its invoice is reissued.
    is_reduction: bool = False

    @property
    def is_proration(self) -> bool:
        return self.is_for_seats and self.follows_earlier_lines


def _traits(line_type: LineType) -> Traits:
    """Describes a type. It is a `match` so that mypy refuses a type that is left out."""
    match line_type:
        case "seats" | "base_fee" | "addon":
            return Traits("subscription", is_for_seats=True)
        case "fee_discount":
            return Traits(
                "adjustment",
                is_for_seats=True,
                follows_earlier_lines=True,
                is_discount=True,
                is_reduction=True,
            )
        case "remaining_time":
            return Traits("adjustment", is_for_seats=True, follows_earlier_lines=True)
        case "unused_time":
            return Traits(
                "adjustment", is_for_seats=True, follows_earlier_lines=True, only_gives_back=True
            )
        case "usage" | "early_usage":
            return Traits("usage")
        case "late_usage":
            return Traits("usage", follows_earlier_lines=True)
        case "usage_correction":
            return Traits("usage", follows_earlier_lines=True, only_gives_back=True)
        case "usage_discount":
            return Traits("usage", is_discount=True, is_reduction=True)
        case "shortfall" | "prepaid_draw":
            return Traits("usage", is_reduction=True)
        case "charge" | "prepaid_purchase":
            return Traits("adjustment", stands_alone=True)
        case "credit":
            return Traits("adjustment", is_made_from_a_line=True)
        case "reissued":
            return Traits("adjustment", is_made_from_a_line=True, is_reduction=True)
        # Lines that an earlier system or Stripe priced.
        case "imported" | "proration" | "other":
            return Traits("adjustment")
        case _:
            assert_never(line_type)


TRAITS: dict[LineType, Traits] = {each: _traits(each) for each in get_args(LineType)}
