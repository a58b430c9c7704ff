"""Tell an entry that was seen before from a second, identical payment.

No field of a bank file is a reliable key, so a fingerprint has three parts:

1. the booking: account, booking date, amount and currency;
2. the content: who paid and what they wrote, ignoring letter case, spaces and punctuation, and
   ignoring the bank's own wording where the payer's is known;
3. the bank's reference, unless it is a small number, which is only a position in one file.

Entries with one fingerprint are numbered by `occurrence`, so two identical payments in a file are
two, and a file that repeats them brings the same two. Equal identities are the same entry.
`find_repeats` also knows an entry that two files describe in more and less detail.

What cannot be told from the files:

- Identical payments on one day, with no bank reference, that never appear in one file together
  count as one. A file with the whole day adds the second.
- An entry comes out as new if the bank changes its booking date, text or reference, if the same
  days are imported in another format, or if a CSV mapping's account or text columns are changed.
  It then shares `Identity.booking` with its twin, which is reason to warn but not to drop it.
- In CSV only the mapped columns count, so map those that name the payer.
- A batch that one file books as a sum and another as separate entries is counted in both.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from onerater.bank.readers.statement import BARE, Entry, Identity, Statement, compact

_POSITION_DIGITS_MAX = 5


def identify(statements: Iterable[Statement]) -> list[Statement]:
    """Give each entry of one file its identity, and drop statements that the file holds twice."""
    identified = []
    seen = set()
    counts: dict[Hashable, Counter[str]] = {}
    for statement in statements:
        fingerprints = tuple(_fingerprint(statement.account, entry) for entry in statement.entries)
        key = (replace(statement, entries=()), fingerprints)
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


def find_repeats(entries: Iterable[Entry], stored: Iterable[Identity]) -> dict[Identity, Identity]:
    """For each entry that is already stored, the identity under which it is stored.

    `stored` needs only the entries of the same bookings. Besides equal identities, these are
    one entry: the same booking and content where only one side has a bank reference; the same
    booking and bank reference where only one side names a payer. No stored entry is used twice.
    """
    known = set(stored)
    incoming = dict.fromkeys(entry.identity for entry in entries)
    repeats = {identity: identity for identity in incoming if identity in known}
    waiting: dict[Hashable, list[Identity]] = defaultdict(list)
    for identity in sorted(known.difference(repeats), reverse=True):
        for likeness in _likenesses(identity):
            waiting[likeness].append(identity)
    used = set()
    for identity in incoming:
        for booking, shared, has_the_rest in _likenesses(identity):
            candidates = waiting.get((booking, shared, not has_the_rest))
            while candidates and identity not in repeats:
                if (candidate := candidates.pop()) not in used:
                    used.add(candidate)
                    repeats[identity] = candidate
    return repeats


def _likenesses(identity: Identity) -> list[tuple[str, str, bool]]:
    """The booking with each other part, and whether the remaining part says anything."""
    booking, content, reference = identity.fingerprint.split(".")
    by_reference = [(booking, reference, not identity.is_bare)] if reference else []
    return [*by_reference, (booking, content, bool(reference))]


def _count_to_continue(statement: Statement, counts: dict[Hashable, Counter[str]]) -> Counter[str]:
    """Statements whose balances join are pages of one run; any others may overlap."""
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
    reference = entry.bank_reference
    is_position = reference.isdigit() and len(reference.lstrip("0")) <= _POSITION_DIGITS_MAX
    return f"{booking}.{content}.{_digest(reference) if reference and not is_position else ''}"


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
