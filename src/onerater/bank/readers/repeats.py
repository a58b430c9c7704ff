"""Tell an entry that was seen before from a second, identical payment.

Two entries are alike if their fingerprints are equal, or differ only in that one file leaves out
the bank's reference or the payer. Of two that are alike:

1. an identifier that differs makes them two, and one that is equal makes them one;
2. if either file has the whole of that day, it would contain both, so they are one;
3. otherwise the files only meet on that day, and the balances decide, unless it is listed again;
4. without balances they are one if the files share other entries too, and else a person is asked.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import islice

from onerater.bank.readers.statement import ENTRY_NUMBER, Entry, Identity, is_position

# Bounds the work on a day with thousands of payments that only their identifiers tell apart.
CANDIDATES_MAX = 50


@dataclass(eq=False, slots=True)
class Appearance:
    """An entry as one file shows it, or as all the files that have brought it do."""

    identity: Identity
    day: date
    identifiers: dict[str, str]
    balance: Decimal | None
    day_opening: Decimal | None
    first_day: date
    last_day: date
    """With `first_day`, the days that those files reach over."""
    format: str

    def marks(self) -> list[tuple[str, object]]:
        """Returns what makes it one with an entry that is alike, the surest first."""
        reference = self.identity.reference or None
        weak = {"balance": self.balance, "opening": self.day_opening, "reference": reference}
        return [*self.identifiers.items(), *(mark for mark in weak.items() if mark[1] is not None)]

    def differences(self, other: "Appearance") -> list[str]:
        theirs = other.identifiers
        return [kind for kind, mine in self.identifiers.items() if theirs.get(kind, mine) != mine]

    def has_another_balance(self, other: "Appearance") -> bool:
        if self.balance is None or other.balance is None:
            return False
        return self.balance != other.balance and self.day_opening != other.day_opening

    def only_meets(self, stored: "Appearance") -> bool:
        """Says whether one file ends on the day on which the other begins."""
        follows = stored.last_day == self.day == self.first_day
        precedes = self.first_day < self.last_day == self.day == stored.first_day < stored.last_day
        return self.format == stored.format and (follows or precedes)


@dataclass
class Repeats:
    """Each maps an incoming entry to a stored one. An entry that is in neither is new."""

    known: dict[Appearance, Appearance] = field(default_factory=dict)
    unsure: dict[Appearance, Appearance] = field(default_factory=dict)


def appearance_of(entry: Entry, file_format: str, first_day: date, last_day: date) -> Appearance:
    identifiers = {kind: value for kind, value in entry.identifiers if not is_position(value)}
    balances = (entry.balance, entry.day_opening)
    day = entry.booking_date
    return Appearance(entry.identity, day, identifiers, *balances, first_day, last_day, file_format)


def find_repeats(incoming: Sequence[Appearance], stored: Sequence[Appearance]) -> Repeats:
    """Pairs incoming entries with the stored ones that they repeat.

    `stored` needs only the entries of the same bookings. None of them is used twice.
    """
    repeats = Repeats(known=_pair_equals(incoming, stored))
    paired = set(repeats.known.values())
    pool = _Pool([each for each in stored if each not in paired])
    # The surer pairs are made first, so that a looser one never takes their stored entry.
    for is_exact in (True, False):
        for by_mark in (True, False):
            for new in incoming:
                if new not in repeats.known and new not in repeats.unsure:
                    _pair(new, pool, repeats, is_exact=is_exact, by_mark=by_mark)
    shared = {new.identity.fingerprint for new in (*repeats.known, *repeats.unsure)}
    repeated_days = {new.day for new in repeats.known}
    for new, old in list(repeats.unsure.items()):
        if new.differences(old):
            continue
        if not new.has_another_balance(old):
            if len(shared) > 1:
                repeats.known[new] = repeats.unsure.pop(new)
        # A bank that lists a day again may do so in another order, and so with other balances.
        elif new.day not in repeated_days:
            del repeats.unsure[new]
    return repeats


def _pair_equals(
    incoming: Sequence[Appearance], stored: Sequence[Appearance]
) -> dict[Appearance, Appearance]:
    """Pairs the entries that are told in the very same words, as nearly all of an overlap is."""
    equals: dict[Hashable, list[Appearance]] = defaultdict(list)
    for old in reversed(stored):
        equals[old.identity.fingerprint, *old.marks()].append(old)
    pairs = {}
    for new in incoming if stored else ():
        marks = new.marks()
        found = equals.get((new.identity.fingerprint, *marks))
        if found and (marks or not new.only_meets(found[-1])):
            pairs[new] = found.pop()
    return pairs


def _pair(
    new: Appearance, pool: "_Pool", repeats: Repeats, *, is_exact: bool, by_mark: bool
) -> None:
    for old in pool.alike(new, is_exact=is_exact, by_mark=by_mark):
        if differences := new.differences(old):
            # With a reference or a balance to the contrary, a new number alone is not enough.
            is_contradicted = by_mark and all(kind.startswith(ENTRY_NUMBER) for kind in differences)
            if not is_contradicted:
                continue
            repeats.unsure[new] = old
        elif by_mark or not new.only_meets(old):
            repeats.known[new] = old
        else:
            repeats.unsure[new] = old
        pool.remove(old)
        return


class _Pool:
    """The stored entries that are not paired yet."""

    def __init__(self, stored: Sequence[Appearance]) -> None:
        self._by_key: dict[Hashable, dict[Appearance, None]] = defaultdict(dict)
        self._bookings = {each.identity.booking for each in stored}
        for each in stored:
            for key in self._keys(each):
                self._by_key[key][each] = None

    def alike(self, new: Appearance, *, is_exact: bool, by_mark: bool) -> Iterator[Appearance]:
        if new.identity.booking not in self._bookings:
            return
        likenesses: list[Hashable] = [new.identity.fingerprint]
        if not is_exact:
            likenesses = [(*shared, not has_rest) for *shared, has_rest in _parts(new.identity)]
        for mark in new.marks() if by_mark else [None]:
            for likeness in likenesses:
                yield from list(islice(self._by_key.get((likeness, mark), ()), CANDIDATES_MAX))

    def remove(self, old: Appearance) -> None:
        for key in self._keys(old):
            del self._by_key[key][old]

    def _keys(self, old: Appearance) -> list[Hashable]:
        likenesses = (old.identity.fingerprint, *_parts(old.identity))
        return [(likeness, mark) for likeness in likenesses for mark in (*old.marks(), None)]


def _parts(identity: Identity) -> list[tuple[str, str, bool]]:
    """Returns the booking with each other part, and whether the remaining part says anything."""
    booking, content, reference = identity.fingerprint.split(".")
    by_reference = [(booking, reference, not identity.is_bare)] if reference else []
    return [*by_reference, (booking, content, bool(reference))]
