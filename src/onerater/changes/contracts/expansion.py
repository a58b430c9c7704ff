"""Turns a written contract into the phases that billing reads.

Renewals, pauses and a recurring minimum all become phases, so billing needs to know of none.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from msgspec.structs import replace

from onerater.catalog.days import Days
from onerater.changes.contracts.faults import fault
from onerater.changes.contracts.inheritance import Terms, terms_after
from onerater.changes.contracts.uplift import uplifted
from onerater.rating.periods import Period, parse_time, period_at
from onerater.subscriptions.commitment import RENEWAL_YEARS, Commitment, commitment_of
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.phases import Phase
from onerater.subscriptions.store.contracts import Version

_YEARS = range(2000, 2100)
_RECURS_FOR = timedelta(days=RENEWAL_YEARS * 365)
# Both allow for the hour that summer time takes.
_SHORTEST_MONTH = timedelta(days=28, hours=-1)
_MONTHS_DIFFER_BY = timedelta(days=3, hours=2)


def expand(contract: Contract, zone: str, currency: str) -> Version:
    starts = [
        _instant(written.start, zone, f"phases[{number}].start")
        for number, written in enumerate(contract.phases, 1)
    ]
    for number, (earlier, later) in enumerate(pairwise(starts), 2):
        if later <= earlier:
            raise fault(f"phases[{number}].start", "must be after that of the phase before")
    commitment = _commitment(contract, zone, starts[0])
    phases = _with_renewals(contract, starts, commitment, currency)
    phases = list(_with_minimum_spans(contract, phases, commitment, zone))
    for start, end in _pauses(contract, zone, starts[0]):
        phases = [piece for phase in phases for piece in _paused(phase, start, end)]
    return Version(contract, phases, commitment)


def owed_from(version: Version, usage_from: datetime, zone: str) -> Version:
    """Starts a minimum per phase with the usage, if that began later on the phase's first day.

    Stripe begins a subscription at any hour, and a contract dated that day means all of it.
    """
    midnight, phases = Days(zone).start_of(Days(zone).day_of(usage_from)), []
    for phase in version.phases:
        minimum = phase.minimum
        if minimum and minimum.start == midnight and minimum.end and usage_from < minimum.end:
            minimum = replace(minimum, start=usage_from)
        phases.append(replace(phase, minimum=minimum))
    return version._replace(phases=phases)


def _instant(text: str, zone: str, key: str) -> datetime:
    instant = parse_time(text, zone)
    if instant.year not in _YEARS:
        raise fault(key, f"{text} is not in the years {_YEARS[0]} to {_YEARS[-1]}")
    return instant


def _commitment(contract: Contract, zone: str, start: datetime) -> Commitment:
    until, renewal = contract.committed_until, contract.renewal
    if until and _instant(until, zone, "committed_until") <= start:
        raise fault("committed_until", "must be after the first phase starts")
    if renewal and not until:
        raise fault("renewal", "add committed_until, the day on which it first renews")
    commitment = commitment_of(contract, zone)
    terms_begin = [start, *commitment.term_ends]
    if any(by <= begin for by, begin in zip(commitment.notice_by, terms_begin, strict=False)):
        raise fault("renewal.notice_days", "must be shorter than the term that the notice ends")
    return commitment


def _with_renewals(
    contract: Contract, starts: Sequence[datetime], commitment: Commitment, currency: str
) -> list[Phase]:
    """Returns a phase for each that is written, and for each renewal that changes anything."""
    written = {start: number for number, start in enumerate(starts, 1)}
    renewals = set(commitment.term_ends[:-1])
    percent = contract.renewal.uplift_percent if contract.renewal else None
    terms: Terms = {}
    begun: list[Phase] = []
    has_raised = False
    for start in sorted(renewals.union(written)):
        before = terms
        if start in renewals and percent:
            terms = uplifted(terms, percent, currency)
            has_raised |= terms != before
        if number := written.get(start):
            terms = terms_after(terms, contract.phases[number - 1], number)
        if terms != before or _has_minimum_per_phase(begun[-1]):
            begun.append(Phase(start, renewals=sum(at <= start for at in renewals), **terms))
    if percent and not has_raised:
        raise fault(
            "renewal.uplift_percent",
            "it raises only the contract's own prices and minimum, and there are none; "
            "name the prices that are to rise",
        )
    return [replace(phase, end=later.start) for phase, later in pairwise(begun)] + begun[-1:]


def _has_minimum_per_phase(phase: Phase) -> bool:
    return phase.minimum is not None and phase.minimum.per == "phase"


def _with_minimum_spans(
    contract: Contract, phases: Sequence[Phase], commitment: Commitment, zone: str
) -> Iterator[Phase]:
    """Gives each minimum per phase the time that it covers."""
    # The time covered in the last phase that named the minimum.
    named = Period(phases[0].start, phases[0].start)
    for phase in phases:
        if not _has_minimum_per_phase(phase):
            yield phase
            continue
        written = contract.phases[phase.number - 1]
        is_named = written.minimum is not None and parse_time(written.start, zone) == phase.start
        term_end = next((end for end in commitment.term_ends if end > phase.start), None)
        key = f"phases[{phase.number}].minimum"
        if end := phase.end or term_end:
            spans = [Period(phase.start, end)]
            if is_named:
                named = spans[0]
            elif phase.start in commitment.term_ends[:-1] and term_end:
                _refuse_another_length(named, Period(phase.start, term_end), key)
        elif is_named:
            raise fault(key, "it needs an end: add a later phase, or a later committed_until")
        else:
            spans = list(_recurrences(named, phase.start, zone, key))
        assert phase.minimum is not None
        for start, end in spans:
            minimum = replace(phase.minimum, start=start, end=end)
            yield replace(phase, start=start, end=end, minimum=minimum)
        if phase.end is None:
            yield replace(phase, start=spans[-1].end, minimum=None)


def _refuse_another_length(named: Period, renewed: Period, key: str) -> None:
    if abs((named.end - named.start) - (renewed.end - renewed.start)) > _MONTHS_DIFFER_BY:
        raise fault(
            key,
            "it was agreed for a time of another length than a renewal; add a phase that starts "
            "with the renewal, and name or clear the minimum there",
        )


def _recurrences(named: Period, start: datetime, zone: str, key: str) -> Iterator[Period]:
    """Yields spans from `start` on, each as long as `named`: in months, if it is whole months."""
    length = named.end - named.start
    if length < _SHORTEST_MONTH:
        raise fault(key, 'it would recur more often than monthly; add clear = ["minimum"]')
    months = round(length.days / 30.44)
    is_months = period_at(named.start, months, zone, named.start) == named
    end = start
    while end < start + _RECURS_FOR:
        span = period_at(start, months, zone, end) if is_months else Period(end, end + length)
        end = span.end
        yield span


def _pauses(
    contract: Contract, zone: str, first: datetime
) -> Iterator[tuple[datetime, datetime | None]]:
    earliest: datetime | None = first
    for number, pause in enumerate(contract.pauses, 1):
        start = _instant(pause.start, zone, f"pauses[{number}].start")
        end = _instant(pause.end, zone, f"pauses[{number}].end") if pause.end else None
        if earliest is None or start < earliest:
            what = "the pause before has ended" if number > 1 else "the first phase starts"
            raise fault(f"pauses[{number}].start", f"must not be before {what}")
        if end and end <= start:
            raise fault(f"pauses[{number}].end", "must be after its start")
        earliest = end
        yield start, end


def _paused(phase: Phase, start: datetime, end: datetime | None) -> Iterator[Phase]:
    """Cuts the phase at the pause's ends. Inside it, nothing is due or granted by the period."""
    cuts = [
        at for at in (start, end) if at and phase.start < at and (not phase.end or at < phase.end)
    ]
    for piece_start, piece_end in zip([phase.start, *cuts], [*cuts, phase.end], strict=True):
        piece = replace(phase, start=piece_start, end=piece_end)
        if start <= piece_start and (end is None or piece_start < end):
            minimum = phase.minimum if _has_minimum_per_phase(phase) else None
            piece = replace(piece, is_paused=True, minimum=minimum, prepaid=None)
        yield piece
