"""Changing who prices a subscription's seats, always at the date that is billed through."""

from onerater.changes.rater.calling_off import call_off_move
from onerater.changes.rater.cards import start_card_collection, use_collected_cards
from onerater.changes.rater.from_stripe import move_from_stripe
from onerater.changes.rater.requests import (
    DIFFERENCES,
    CardCollection,
    Move,
    MoveFromStripe,
    MoveToStripe,
)
from onerater.changes.rater.to_stripe import move_to_stripe

__all__ = [
    "DIFFERENCES",
    "CardCollection",
    "Move",
    "MoveFromStripe",
    "MoveToStripe",
    "call_off_move",
    "move_from_stripe",
    "move_to_stripe",
    "start_card_collection",
    "use_collected_cards",
]
