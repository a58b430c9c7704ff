"""Turns a written contract into the phases that billing reads."""

from msgspec.structs import replace

from onerater.changes.contracts.inheritance import fault, written_phases
from onerater.rating.periods import parse_time
from onerater.subscriptions.contract import Contract
from onerater.subscriptions.phases import Phase


def expand(contract: Contract, zone: str) -> list[Phase]:
    phases = []
    for phase in written_phases(contract, zone):
        if phase.minimum and phase.minimum.per == "phase":
            end = phase.end or (
                parse_time(contract.committed_until, zone) if contract.committed_until else None
            )
            if end is None:
                raise fault(f"phases[{phase.number}].minimum", "add committed_until")
            minimum = replace(phase.minimum, start=phase.start, end=end)
            phases.append(replace(phase, end=end, minimum=minimum))
            if phase.end is None:
                phases.append(replace(phase, start=end, minimum=None))
        else:
            phases.append(phase)
    return phases
