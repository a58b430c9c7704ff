"""Give each entry of a file a fingerprint, by which another file can show it again.

No field of a bank file is a reliable key, so a fingerprint has three parts:

1. the booking: account, booking date, amount and currency;
2. the content: who paid and what they wrote, ignoring letter case, spaces and punctuation, and
   ignoring the bank's own wording where the payer's is known;
3. the bank's reference, unless it is a small number, which is only a position in one file.

Entries with one fingerprint are numbered by `occurrence`, so two identical payments in a file are
two. Fingerprints are stored, so how they are made must never change. `repeats.py` weighs them, with
identifiers and balances, against what other files have brought.
"""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace

from onerater.bank.readers.statement import BARE, Entry, Statement, compact, is_position


def identify(statements: Iterable[Statement]) -> list[Statement]:
    """Gives each entry of one file its identity, and drops statements that the file has twice."""
    identified = []
    seen = set()
    counts: dict[Hashable, Counter[str]] = {}
    for statement in statements:
        fingerprints = tuple(_fingerprint(statement.account, entry) for entry in statement.entries)
        identifiers = tuple(entry.identifiers for entry in statement.entries)
        key = (replace(statement, entries=()), fingerprints, identifiers)
        if key in seen:
            continue
        seen.add(key)
        count = _count_to_continue(statement, counts)
        entries = tuple(
            _numbered(entry, fingerprint, count)
            for entry, fingerprint in zip(statement.entries, fingerprints, strict=True)
        )
        identified.append(replace(statement, entries=entries))
    return identified


def _count_to_continue(statement: Statement, counts: dict[Hashable, Counter[str]]) -> Counter[str]:
    """Returns the counts that the statement goes on from.

    Statements whose balances join are pages of one run; any others may overlap.
    """
    account = (statement.account, statement.currency)
    if statement.opening is None or statement.closing is None:
        return counts.setdefault((account, statement.format), Counter())
    count = (
        counts.get((account, "closes", statement.opening))
        or counts.get((account, "opens", statement.closing))
        or Counter()
    )
    counts[account, "opens", statement.opening] = count
    counts[account, "closes", statement.closing] = count
    return count


def _numbered(entry: Entry, fingerprint: str, count: Counter[str]) -> Entry:
    count[fingerprint] += 1
    booking, content, reference = fingerprint.split(".")
    details = tuple(
        _numbered(detail, f"{booking}.{_digest(content, _part(detail))}.{reference}", count)
        for detail in entry.details
    )
    return replace(entry, fingerprint=fingerprint, occurrence=count[fingerprint], details=details)


def _fingerprint(account: str, entry: Entry) -> str:
    booking = _digest(
        compact(account), entry.booking_date.isoformat(), _amount(entry), entry.currency
    )
    if entry.details:
        content = _digest(*sorted(map(_part, entry.details)))
    else:
        named = entry.counterparty or entry.counterparty_iban or entry.references
        content = ("" if named or entry.remittance else BARE) + _content(entry)
    reference = "" if is_position(entry.bank_reference) else entry.bank_reference
    return f"{booking}.{content}.{_digest(reference) if reference else ''}"


def _part(detail: Entry) -> str:
    return f"{_amount(detail)} {_content(detail)}"


def _content(entry: Entry) -> str:
    written = (entry.remittance, entry.end_to_end_id, *entry.references)
    texts = (
        entry.counterparty,
        entry.counterparty_iban,
        *(written if any(written) else [entry.text]),
    )
    return _digest(*("".join(filter(str.isalnum, text.casefold())) for text in texts))


def _amount(entry: Entry) -> str:
    return format(entry.amount.normalize(), "f")


def _digest(*parts: str) -> str:
    return hashlib.blake2b("\0".join(parts).encode(), digest_size=12).hexdigest()
