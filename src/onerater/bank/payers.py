"""Which customers an entry may come from, going by the payer's account and name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from onerater.db.bulk import text_array
from onerater.db.pool import Connection
from onerater.receivables.reversing import IN_FORCE

_LEGAL_FORM = re.compile(
    "ab|ag|aps|as|bv|co|company|corp|gbr|gmbh|inc|kg|limited|llc|llp|ltd|nv|ohg|oy|plc|sa|sarl|sas"
    "|se|sl|spa|srl|the|ug"
)
_WORDS_MAX = 6
_SIMILAR_NAME = 0.6


class Clue(NamedTuple):
    weight: int
    reason: str


def find_payers(connection: Connection, entries: Sequence[Any]) -> list[dict[str, list[Clue]]]:
    """For each entry, the clues by customer."""
    by_iban = _by_iban(connection, {entry.counterparty_iban for entry in entries} - {""})
    # Some formats have no field for the payer, whose name then opens the text.
    names = [_words(entry.counterparty or entry.text)[:_WORDS_MAX] for entry in entries]
    by_words = _by_words(connection, {query for name in names for query in _queries(name)})
    found: list[dict[str, list[Clue]]] = []
    for entry, name in zip(entries, names, strict=True):
        clues = defaultdict(list)
        for customer in by_iban.get(entry.counterparty_iban, ()):
            clues[customer].append(Clue(40, f"{customer} has paid from this account before"))
        for row in {row for query in _queries(name) for row in by_words.get(query, ())}:
            if clue := _name_clue(name, row.name):
                clues[row.id].append(clue)
        found.append(clues)
    return found


def _name_clue(payer: list[str], name: str) -> Clue | None:
    words = _words(name)
    likeness = SequenceMatcher(None, " ".join(payer), " ".join(words)).ratio()
    if sorted(words) == sorted(payer):
        return Clue(35, f"the payer's name is that of {name}")
    if likeness >= _SIMILAR_NAME or set(words) <= set(payer):
        return Clue(int(25 * max(likeness, _SIMILAR_NAME)), f"the payer's name is like {name}")
    return None


def _words(name: str) -> list[str]:
    words = re.findall(r"[^\W_]+", name[:200].lower().replace(".", ""))
    return [word for word in words if not _LEGAL_FORM.fullmatch(word)]


def _queries(words: list[str]) -> set[str]:
    """Banks cut names short and payers add to them, so the leading words are tried as well."""
    return {" ".join(words[:count]) for count in (1, 2, _WORDS_MAX)} - {""}


def _by_words(connection: Connection, queries: set[str]) -> dict[str, list[Any]]:
    found = defaultdict(list)
    for row in connection.execute(
        """
        SELECT words, c.id, c.name FROM unnest(%s::text[]) AS words, LATERAL (
            SELECT * FROM (
                SELECT id, name FROM customers
                WHERE to_tsvector('simple', name) @@ plainto_tsquery('simple', words) OFFSET 0) c
            LIMIT 5) c
        """,
        [text_array(queries)],
    ):
        found[row.words].append(row._replace(words=None))
    return found


def _by_iban(connection: Connection, ibans: set[str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for row in connection.execute(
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
