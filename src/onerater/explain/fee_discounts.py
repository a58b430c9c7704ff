"""The line that takes a discount off a period's fees."""

from decimal import Decimal

from onerater.audit.checks.fee_discounts import is_limited_by_credit, reckon
from onerater.core.db.rows import fetch_all
from onerater.explain.seats import as_audited, why_ours
from onerater.explain.working import Setting, Working
from onerater.invoices.store.invoice_lines import FEE_LINES, LINE, StoredLine
from onerater.languages.discounts import describe_discounts
from onerater.rating.fees import FeeDiscount
from onerater.rating.money import format_money, round_money

_OF_THE_PERIOD = f"""
    SELECT {LINE}
    FROM (SELECT %(subscription)s::text AS subscription, %(period_end)s AS period_end) p,
         LATERAL ({FEE_LINES}) l
    ORDER BY l.invoice, l.position
"""


def explain_fee_discount(setting: Setting, line: StoredLine) -> Working:
    history, book, currency = setting.history, setting.book, setting.invoice.currency
    assert history is not None, "a discount names its subscription"
    place = (line.invoice, line.position)
    rows = fetch_all(setting.connection, StoredLine, _OF_THE_PERIOD, line._asdict())
    earlier = [row for row in rows if (row.rest_of or (row.invoice, row.position)) < place]
    lines = [as_audited(setting, row) for row in (*earlier, line)]
    ids = [term.id for term in history.terms]
    terms = history.terms[: ids.index(line.term) + 1] if line.term in ids else history.terms
    is_at_end = bool(earlier) and line.period_start == history.subscription.ends_at
    reckoning = reckon(history, book, lines, terms, may_be_cut=is_at_end)
    before = -sum((row.amount for row in earlier if row.type == "fee_discount"), Decimal(0))
    steps, owed = [], reckoning.owed
    for each in reckoning.stretches:
        words = describe_discounts(map(FeeDiscount.model_validate, each.discounts), currency)
        calculation = f"{words} off {format_money(each.fees, currency)}"
        off = round_money(-each.off, currency)
        steps.append(setting.step(f"Discount {setting.during(*each.time)}", off, calculation))
    if given := before + reckoning.given_elsewhere:
        steps.append(setting.step("Taken off before", given))
    given = before - line.amount
    label = "Rounded once, and kept within the fees"
    if given != owed and is_limited_by_credit(
        setting.connection, history, book, lines, terms, given
    ):
        owed, label = given, "Limited by a credit note"
    if rest := before - owed - sum(Decimal(step.amount) for step in steps):
        steps.append(setting.step(label, rest))
    summary = [
        f"The period's fees came to {format_money(reckoning.fees, currency)} {currency} by then, "
        f"and its discount to {format_money(owed, currency)} {currency}."
    ]
    basis = "the period's fees and its terms"
    return Working(why_ours(setting, line), before - owed, basis, summary=summary, steps=steps)
