"""The rows of a bank's CSV that are not entries: balances, totals and headings."""

import re

from onerater.bank.readers.csv.words import folded

_BALANCE = re.compile(
    r"(opening|closing|beginning|ending|starting|initial|previous|available|current|ledger) balance"
    r"( as of [\d/.-]+)?|balance (brought|carried) forward|(anfangs|end|schluss|begin|eind)saldo"
    r"|(ancien|nouveau) solde|solde (initial|final|precedent)|saldo do dia"
    r"|saldo( contabile| disponibile)? (anterior|inicial|final|iniziale|finale|poczatkowe|koncowe)"
    r"|(saldo|solde|kontostand|balance) (al|au|am|vom|per|as (of|at)) [\d/.-]+|(alg|lopp)saldo"
    r"|((alter|neuer) )?kontostand|likutis (pradziai|pabaigai)|apyvarta|(sakuma|beigu) atlikums"
    r"|kaive|apgrozijums|turnover|(ingaende|utgaende) saldo|s a l d o"
)
_SUMMARY = re.compile(
    r"((sub|grand |umsatz)?total\w*|totaal|sum|summe|gesamt\w*|saldo|solde|balance|kontostand)"
    r"( (debits?|credits?|amount|vom|am|per|au"
    r"|at (start|end) of period|of column|spalte|(de la |della )?colonn[ea]))?[\d\W]*",
    re.IGNORECASE,
)
_STARTS_AS_A_BALANCE = re.compile(r"\W*(sald[oi]|solde?|balance|kontostand)\b", re.IGNORECASE)
_MENTIONS_A_BALANCE = re.compile(r"([a-z]+ ){0,2}\w*(saldo\w*|solde|balance)( [a-z]+){0,2}\W*")
_PENDING_HEADING = re.compile(
    r"(pending|scheduled) (transactions|payments)\W*|(vorgemerkte|nicht gebuchte) umsatze\W*"
)
_LABEL_LENGTH_MAX = 50
_WORD = re.compile(r"[^\W\d]{4}|\w \w \w")
_ACCOUNT_NUMBER = re.compile(r"[A-Z]{2}\d\d\w{10,30}")


def is_balance(cells: list[str]) -> bool:
    """Says whether a row with a date and an amount gives a balance."""
    return bool(_BALANCE.fullmatch(_only_label(cells)))


def may_be_a_balance(cells: list[str]) -> bool:
    """Says whether the row's words could be a balance's, or a payment's that settles one."""
    has_label = any(
        _BALANCE.search(folded(cell)) for cell in cells if len(cell) < _LABEL_LENGTH_MAX
    )
    is_named = has_label or _MENTIONS_A_BALANCE.fullmatch(_only_label(cells))
    return bool(is_named) and not is_balance(cells)


def is_summary(cells: list[str], date: str) -> bool:
    """Says whether a row that lacks a date or an amount gives a total or a balance."""
    if _STARTS_AS_A_BALANCE.match(_only_label(cells)) and not date[:1].isdigit():
        return True
    return any(_SUMMARY.fullmatch(cell) or _BALANCE.fullmatch(folded(cell)) for cell in cells)


def is_heading(cells: list[str]) -> bool:
    return bool(cells[0]) and not any(cells[1:])


def heads_pending_rows(cells: list[str]) -> bool:
    return is_heading(cells) and bool(_PENDING_HEADING.fullmatch(folded(cells[0])))


def ends_as_pending(rows: list[list[str]]) -> bool:
    """Says whether the file ends in pending rows, with no later heading to close them."""
    last = next((cells for cells in reversed(rows[:-1]) if is_heading(cells)), None)
    return last is not None and heads_pending_rows(last)


def _only_label(cells: list[str]) -> str:
    """Returns the row's words if a single cell has any.

    A payer may write "closing balance" too, but a payment's row says more than that.
    """
    words = [cell for cell in cells if _WORD.search(cell) and not _ACCOUNT_NUMBER.fullmatch(cell)]
    return folded(words[0]).strip("#|*:. ") if len(words) == 1 else ""
