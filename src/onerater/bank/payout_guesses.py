"""Why an entry may be one of Stripe's payouts, though the bank has cut or converted it."""

from decimal import Decimal

from onerater.bank.payers import Clue
from onerater.currencies.rates import Rates
from onerater.receivables.settling import money_text
from onerater.receivables.store.bank_entries import BankEntry
from onerater.stripe_balance.matching import Fit, is_fee

# Fees on a small transfer from abroad can come to this much of it.
FEES_SHARE_MAX = Decimal("0.25")
# A conversion costs a spread, and often a fee as well.
_CONVERSION_SHARE_MAX = Decimal("0.10")


def payout_clues(entry: BankEntry, fit: Fit, rates: Rates) -> list[Clue]:
    """Returns none unless the entry has the payout's amount, or names Stripe and is near it."""
    payout = f"payout {fit.payout} for {fit.arrival_date}"
    payout += " failed, and" if fit.status == "failed" else ""
    named = [Clue(40, "the entry names Stripe")] if fit.names_stripe else []
    if (entry.amount, entry.currency) == (fit.amount, fit.currency):
        return [Clue(35, f"{payout} has this amount"), *named]
    if not (named and (near := _nearness(entry, fit, rates))):
        return []
    return [Clue(0, f"{payout} was {money_text(abs(fit.amount), fit.currency)}"), near, *named]


def _nearness(entry: BankEntry, fit: Fit, rates: Rates) -> Clue | None:
    if entry.currency == fit.currency:
        if not is_fee(entry.amount, fit.amount, is_return=fit.is_return):
            return None
        worth, share_max = entry.amount, FEES_SHARE_MAX
        reason = f"{money_text(fit.amount - worth, fit.currency)} is booked as bank fees"
    elif rate := rates.find(entry.currency, fit.currency, entry.date):
        worth, share_max = rate.convert(entry.amount, fit.currency), _CONVERSION_SHARE_MAX
        reason = f"at {rate} this is worth {money_text(abs(worth), fit.currency)}"
    else:
        return Clue(0, "the bank may have converted it, and no rate is known to check that")
    off = abs(worth / fit.amount - 1) / share_max
    return Clue(int(30 * (1 - off)), reason) if off <= 1 or fit.names_payout else None
