"""The two systems that can rate a line, issue a document or keep a customer's credit."""

from typing import Literal

Rater = Literal["onerater", "stripe"]
