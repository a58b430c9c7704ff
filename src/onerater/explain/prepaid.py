"""A draw on a grant, or a return to it: worked out again from its period and the grant's ledger."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from onerater.core.db.rows import fetch_one
from onerater.explain.views import Moment
from onerater.explain.working import Setting, Working
from onerater.invoices.store.invoice_lines import StoredLine
from onerater.rating.money import smallest_step

_ZERO = Decimal(0)
_RATED_BY = "We keep the prepaid credit, and set it against usage that we priced, before tax."

# `d` is the draw as it was first measured. Each sum is of its period, up to the same rating.
_DRAW = """
    WITH RECURSIVE sent AS (
        SELECT * FROM measurements WHERE id = %s
        UNION ALL SELECT m.* FROM measurements m JOIN sent ON m.id = sent.replaces)
    SELECT g.id AS grant_id, g.kind, g.amount AS granted, g.starts_at, g.expires_at,
           d.period_start, d.period_end, d.rated_at, d.amount, d.watermark IS NULL AS is_adopted,
           sums.*, g.amount + (
        SELECT coalesce(sum(amount), 0) FROM prepaid_entries
        WHERE grant_id = g.id AND kind IN ('drawn', 'returned', 'withdrawn') AND id < (
            SELECT id FROM prepaid_entries
            WHERE grant_id = g.id AND measurement = d.id)) AS available
    FROM sent d JOIN prepaid_grants g ON g.id = d.rate, LATERAL (
        SELECT coalesce(sum(amount) FILTER (WHERE stage <> 'prepaid'), 0) AS owed,
               coalesce(sum(amount) FILTER (WHERE stage <> 'prepaid' AND is_now), 0) AS rise,
               coalesce(-sum(amount) FILTER (WHERE is_ahead), 0) AS drawn_ahead,
               coalesce(-sum(amount) FILTER (WHERE is_ahead AND is_now), 0) AS drawn_ahead_now,
               coalesce(-sum(amount) FILTER (
                   WHERE stage = 'prepaid' AND rate = g.id AND NOT is_now), 0) AS drawn_before
        FROM measurements m, LATERAL (
            SELECT coalesce((m.watermark, m.rated_at) = (d.watermark, d.rated_at), false) AS is_now,
                   m.stage = 'prepaid' AND (
                       SELECT (coalesce(o.expires_at, 'infinity'), o.starts_at, o.id)
                              < (coalesce(g.expires_at, 'infinity'), g.starts_at, g.id)
                       FROM prepaid_grants o WHERE o.id = m.rate) AS is_ahead) facts
        WHERE (m.subscription, m.period_start) = (d.subscription, d.period_start)
          AND m.replaces IS NULL
          AND (coalesce(m.watermark, 0), m.rated_at) <= (d.watermark, d.rated_at)) sums
    WHERE d.replaces IS NULL
"""


class _Draw(NamedTuple):
    grant_id: str
    kind: str
    granted: Decimal
    starts_at: datetime
    expires_at: datetime | None
    period_start: datetime
    period_end: datetime
    rated_at: datetime
    amount: Decimal
    is_adopted: bool
    # The period's cost after discounts and minimums, and how much of that this rating added.
    owed: Decimal
    rise: Decimal
    # Of grants that expire before this one.
    drawn_ahead: Decimal
    drawn_ahead_now: Decimal
    drawn_before: Decimal
    available: Decimal


def explain_draw(setting: Setting, line: StoredLine) -> Working:
    draw = fetch_one(setting.connection, _Draw, _DRAW, [line.measurement])
    working = Working(_RATED_BY, None, "the period's cost and the grant's ledger")
    working.timeline = [Moment(at=draw.rated_at, text="Rated")]
    how = {"bought": "was bought", "given": "was given"}.get(draw.kind, "comes with the plan")
    working.summary = [
        f"The prepaid credit {draw.grant_id} of {_money(setting, draw.granted)} {how}, and is "
        f"valid {setting.during(draw.starts_at, draw.expires_at)}."
    ]
    if draw.is_adopted:
        working.basis = (
            "This line was read back from its invoice after a restore, so what the grant had left "
            "at the time is no longer known."
        )
        return working
    steps = _drawing(setting, draw) if draw.rise > 0 else _returning(draw)
    working.steps = [setting.step(label, amount) for label, amount in steps.items() if amount]
    working.recomputed = sum(steps.values(), _ZERO)
    working.summary += [
        f"Usage {setting.during(draw.period_start, draw.period_end)} came to "
        f"{_money(setting, draw.owed)}, after any discount and minimum.",
        f"The credit had {_money(setting, draw.available)} left before this line, and "
        f"{_money(setting, draw.available + draw.amount)} after it.",
    ]
    return working


def _drawing(setting: Setting, draw: _Draw) -> dict[str, Decimal]:
    wanted = draw.rise - draw.drawn_ahead_now
    step = smallest_step(setting.invoice.currency, in_stripe=setting.invoice.issuer == "stripe")
    return {
        "The period's cost, to be paid from credit": -draw.owed,
        "Billed before": draw.owed - draw.rise,
        "Paid from credit that expires sooner": draw.drawn_ahead_now,
        "More than this credit had left": wanted - min(wanted, draw.available) // step * step,
    }


def _returning(draw: _Draw) -> dict[str, Decimal]:
    kept = min(max(draw.owed - draw.drawn_ahead, _ZERO), draw.drawn_before)
    return {
        "Drawn from this credit for the period before": draw.drawn_before,
        "Still needed for what the period costs now": -kept,
    }


def _money(setting: Setting, amount: Decimal) -> str:
    return f"{setting.exact(amount)} {setting.invoice.currency}"
