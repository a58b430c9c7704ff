"""Which customers an entry may come from, going by the payer's account and name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from onerater.bank.readers.csv.words import folded
from onerater.core.db.bulk import text_array
from onerater.core.db.pool import Connection
from onerater.core.db.rows import fetch_all
from onerater.ledger.store.ledger_entries import IN_FORCE
from onerater.receivables.store.bank_entries import BankEntry

_LEGAL_FORM = re.compile(
    "ab|ag|aps|as|bv|co|company|corp|gbr|gmbh|inc|kg|limited|llc|llp|ltd|nv|ohg|oy|plc|sa|sarl|sas"
    "|se|sl|spa|srl|the|ug"
)
_UMLAUT = re.compile("([aou])e")
_CUT_NAME_LENGTH_MIN = 8
_TEXT_LENGTH_MAX = 1000
_WORDS_MAX = 6
_SIMILAR_NAME = 0.6


class Likeness(IntEnum):
    """How surely a payer is a customer."""

    NONE = 0
    # One name is the other with words added, or cut short.
    PARTLY = 1
    # The very name, or an account that they have paid from.
    WHOLLY = 2


class Clue(NamedTuple):
    weight: int
    reason: str
    likeness: Likeness = Likeness.NONE


class _Namesake(NamedTuple):
    words: str
    id: str
    name: str


class _EarlierPayer(NamedTuple):
    iban: str
    customer: str


def find_payers(
    connection: Connection, entries: Sequence[BankEntry]
) -> list[dict[str, list[Clue]]]:
    """Returns for each entry the clues to its payer, by customer."""
    by_iban = _by_iban(connection, {entry.counterparty_iban for entry in entries} - {""})
    # Some formats have no field for the payer, whose name then opens the text.
    names = [_words(entry.counterparty or entry.text)[:_WORDS_MAX] for entry in entries]
    by_words = _by_words(connection, {query for name in names for query in _queries(name)})
    found: list[dict[str, list[Clue]]] = []
    for entry, name in zip(entries, names, strict=True):
        clues = defaultdict(list)
        for customer in by_iban.get(entry.counterparty_iban, ()):
            reason = f"{customer} has paid from this account before"
            clues[customer].append(Clue(40, reason, Likeness.WHOLLY))
        alike = {row.id: row.name for query in _queries(name) for row in by_words.get(query, ())}
        for customer, their_name in alike.items():
            if clue := _name_clue(name, their_name):
                clues[customer].append(clue)
        found.append(clues)
    return found


def likeness_to(entry: BankEntry, name: str) -> Likeness:
    """Compares the entry's payer with a name, or its text if the format has no field for that."""
    if entry.counterparty:
        return _likeness(tuple(_words(entry.counterparty)), name)
    wanted, written = (" ".join(map(_spelling, _words(each))) for each in (name, entry.text))
    return Likeness.PARTLY if wanted and f" {wanted} " in f" {written} " else Likeness.NONE


@lru_cache(maxsize=4096)
def _likeness(payer: tuple[str, ...], name: str) -> Likeness:
    theirs, ours = ([_spelling(word) for word in words] for words in (payer, _words(name)))
    if not (theirs and ours):
        return Likeness.NONE
    written, wanted = "".join(theirs), "".join(ours)
    if sorted(theirs) == sorted(ours) or written == wanted:
        return Likeness.WHOLLY
    is_cut_short = wanted.startswith(written) and len(written) >= _CUT_NAME_LENGTH_MIN
    is_partly = is_cut_short or set(ours) <= set(theirs) or theirs == ours[: len(theirs)]
    return Likeness.PARTLY if is_partly or _has_initials(theirs, ours) else Likeness.NONE


def _has_initials(theirs: list[str], ours: list[str]) -> bool:
    """Recognises P. Vandenberg or Vandenberg P. as Peter Vandenberg."""
    *given, surname = ours
    initials = "".join(name[:1] for name in given)
    rest = "".join(word for word in theirs if word != surname)
    return bool(given) and surname in theirs and rest == initials


def _spelling(word: str) -> str:
    """Spells Müller, Mueller and Muller the same."""
    return _UMLAUT.sub(r"\1", folded(word))


def _name_clue(payer: list[str], name: str) -> Clue | None:
    words = _words(name)
    likeness = SequenceMatcher(None, " ".join(payer), " ".join(words)).ratio()
    if sorted(words) == sorted(payer):
        return Clue(35, f"the payer's name is that of {name}", Likeness.WHOLLY)
    if likeness >= _SIMILAR_NAME or set(words) <= set(payer):
        weight = int(25 * max(likeness, _SIMILAR_NAME))
        return Clue(weight, f"the payer's name is like {name}", _likeness(tuple(payer), name))
    return None


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", name[:_TEXT_LENGTH_MAX].lower().replace(".", ""))
    return [word for word in words if not _LEGAL_FORM.fullmatch(word)]


def _queries(words: list[str]) -> set[str]:
    """Returns the name and its leading words, as banks cut names short and payers add to them."""
    return {" ".join(words[:count]) for count in (1, 2, _WORDS_MAX)} - {""}


def _by_words(connection: Connection, queries: set[str]) -> dict[str, list[_Namesake]]:
    found = defaultdict(list)
    for row in fetch_all(
        connection,
        _Namesake,
        """
        SELECT words, c.id, c.name FROM unnest(%s::text[]) AS words, LATERAL (
            SELECT * FROM (
                SELECT id, name FROM customers
                WHERE to_tsvector('simple', name) @@ plainto_tsquery('simple', words) OFFSET 0) c
            LIMIT 5) c
        """,
        [text_array(queries)],
    ):
        found[row.words].append(row)
    return found


def _by_iban(connection: Connection, ibans: set[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for row in fetch_all(
        connection,
        _EarlierPayer,
        f"""
        SELECT DISTINCT iban, e.customer FROM unnest(%s::text[]) AS iban,
            LATERAL (SELECT payment FROM bank_entries
                     WHERE counterparty_iban = iban AND payment IS NOT NULL
                     ORDER BY id DESC LIMIT 10) b,
            LATERAL (SELECT customer FROM ledger_entries e
                     WHERE e.payment = b.payment AND {IN_FORCE} OFFSET 0) e
        """,
        [text_array(ibans)],
    ):
        found[row.iban].append(row.customer)
    return found
