"""What every bank format is read into."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from onerater.errors import TooLargeError

FILE_BYTES_MAX = 50_000_000
PAYMENTS_MAX = 100_000

BARE = "~"
"""Marks the content of a fingerprint whose entry names nobody."""
ENTRY_NUMBER = "NtryRef"
"""Begins the kind of an identifier that some banks give anew in each download."""

_POSITION_DIGITS_MAX = 5
_PLACEHOLDERS = {"NOTPROVIDED", "NOT PROVIDED", "NONREF", "NOREF", "N/A", "-"}


class Identity(NamedTuple):
    fingerprint: str
    occurrence: int

    @property
    def booking(self) -> str:
        """Equal for entries with the same account, booking date, amount and currency."""
        return self.fingerprint.partition(".")[0]

    @property
    def reference(self) -> str:
        """Stands for the bank's reference, and is "" without one."""
        return self.fingerprint.rpartition(".")[2]

    @property
    def is_bare(self) -> bool:
        """The entry names nobody, as when camt.053 leaves a batch's details to camt.054."""
        return self.fingerprint.partition(".")[2].startswith(BARE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One booking. Text that the bank does not give is ""."""

    booking_date: date
    amount: Decimal
    """Money in is positive. A reversal has the sign of the way its own money moved."""
    currency: str
    counterparty: str = ""
    counterparty_iban: str = ""
    text: str = ""
    """Everything written about the payment, by the payer or by the bank."""
    remittance: str = ""
    """The payer's part of `text`, where the format tells the two apart."""
    references: tuple[str, ...] = ()
    """Structured creditor references and invoice numbers."""
    end_to_end_id: str = ""
    bank_reference: str = ""
    identifiers: tuple[tuple[str, str], ...] = ()
    """Every other id that the bank gives it, each after the name of its kind."""
    balance: Decimal | None = None
    """The account's, after it."""
    day_opening: Decimal | None = None
    """The balance before the file's first entry of that day."""
    is_reversal: bool = False
    """The bank undoes an earlier booking."""
    is_return: bool = False
    """A payment came back: ours if the amount is positive, a customer's if it is negative."""
    details: tuple["Entry", ...] = ()
    """The parts of a batch, only if they are in the entry's currency and add up to it."""
    fingerprint: str = ""
    occurrence: int = 1
    """With `fingerprint`, the entry's identity across files; `identity.py` gives the rules."""

    @property
    def identity(self) -> Identity:
        return Identity(self.fingerprint, self.occurrence)

    @property
    def balance_before(self) -> Decimal | None:
        return None if self.balance is None else self.balance - self.amount

    @property
    def payments(self) -> tuple["Entry", ...]:
        """What to match against invoices: the parts of a batch, or else the entry itself."""
        return self.details or (self,)


@dataclass(frozen=True, slots=True, kw_only=True)
class Statement:
    """The booked entries of one account, in the file's order."""

    format: str
    """camt.052, camt.053, camt.054, mt940, ofx or csv, which a workbook is too."""
    account: str
    currency: str | None
    opening: Decimal | None
    closing: Decimal | None
    entries: tuple[Entry, ...]
    identifier: str = ""
    """The bank's name or number for the statement."""
    not_booked: int = 0
    """How many pending or cancelled entries were left out."""

    @property
    def unexplained(self) -> Decimal | None:
        """Closing less opening less the entries in that currency; None without both balances."""
        if self.opening is None or self.closing is None:
            return None
        moved = sum(entry.amount for entry in self.entries if entry.currency == self.currency)
        return self.closing - self.opening - moved


def with_day_openings(oldest_first: Iterable[Entry]) -> tuple[Entry, ...]:
    openings: dict[date, Decimal | None] = {}
    return tuple(
        entry
        if (opening := openings.setdefault(entry.booking_date, entry.balance_before)) is None
        else replace(entry, day_opening=opening)
        for entry in oldest_first
    )


def with_running_balance(statement: Statement) -> Statement:
    """Gives each entry its balance, for the formats that have one only at each end."""
    if statement.opening is None:
        return statement
    balance, entries = statement.opening, []
    for entry in statement.entries:
        balance += entry.amount if entry.currency == statement.currency else 0
        entries.append(replace(entry, balance=balance))
    return replace(statement, entries=with_day_openings(entries))


def is_position(reference: str) -> bool:
    """Says whether it is a small number, which counts the entries of one file and is no id."""
    return reference.isdigit() and len(reference.lstrip("0")) <= _POSITION_DIGITS_MAX


def check_size(size: int) -> None:
    if size > FILE_BYTES_MAX:
        raise TooLargeError(
            f"The file is over the limit of {FILE_BYTES_MAX // 1_000_000} MB."
            " Export a shorter period."
        )


def check_count(count: int, what: str = "payments", limit: int | None = None) -> None:
    """Refuses a file with too many entries.

    Readers call it as they go, since 50 MB of short rows would not fit in memory.
    """
    if count > (limit := limit or PAYMENTS_MAX):
        raise TooLargeError(
            f"The file is over the limit of {limit:,} {what}. Export a shorter period."
        )


def joined(*texts: str) -> str:
    """Puts the texts on one line, with single spaces."""
    line = " ".join(" ".join(texts).split())
    # Most need no change, and are then not kept twice.
    return texts[0] if texts and texts[0] == line else line


def compact(identifier: str) -> str:
    """Writes an account number or code in capitals and without spaces."""
    return "".join(identifier.split()).upper()


def unless_placeholder(reference: str) -> str:
    return "" if reference.strip().upper() in _PLACEHOLDERS else reference.strip()
