"""Guessing which columns contain the amount, and which way their signs point."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import partial
from itertools import permutations

from onerater.bank.readers.csv.balances import (
    UNNAMED_STEPS_MIN,
    Money,
    balance_before_rows,
    is_borne_out,
    signed_amounts,
    steps_that_fit,
)
from onerater.bank.readers.csv.cards import CardSigns
from onerater.bank.readers.csv.columns import Column, Sheet, stated_currencies
from onerater.bank.readers.csv.guess.state import MONEY_FIELDS, Guess
from onerater.bank.readers.csv.words import (
    AMOUNTS,
    CREDIT_VALUES,
    DEBIT_VALUES,
    Meaning,
    folded,
)

_SIGN_FIELDS = ("debits_are_negative", "credits_are_negative")
_UNNAMED_MONEY_COLUMNS_MAX = 6


def choose_money(guess: Guess) -> bool:
    """Chooses the columns of the amount, and says whether a running balance bears them out."""
    named = list(_named_money(guess))
    balances = [each for each in guess.sheet.meaning(Meaning.BALANCE) if _is_running(each)]
    unnamed = [each for each in guess.free(guess.sheet.meaning(Meaning.UNKNOWN)) if each.is_money]
    unnamed = unnamed[:_UNNAMED_MONEY_COLUMNS_MAX]
    candidates = named or list(_unnamed_money(guess, unnamed))
    for money in candidates:
        for balance in balances or unnamed:
            steps_min = 1 if named and balances else UNNAMED_STEPS_MIN
            if balance not in money.values() and is_borne_out(
                guess.sheet, money, balance, steps_min
            ):
                _take_money(guess, money)
                guess.choose("balance_column", [balance])
                return True
    for money in candidates:
        if before := balance_before_rows(guess.sheet, money):
            _take_money(guess, money)
            guess.choose("balance_column", [each for each in balances if each is not before])
            return True
    guess.choose("balance_column", balances)
    if candidates:
        _take_money(guess, candidates[0])
    if candidates and not named:
        columns = " and ".join(str(candidates[0][n]) for n in MONEY_FIELDS if n in candidates[0])
        guess.unproven.append(f"No header or balance shows that the amount is in {columns}.")
    return False


def gross_columns(guess: Guess) -> list[Column]:
    """Returns the columns that differ from the net amount by just the fee, in every row."""
    net = guess.chosen.get("amount_column")
    is_adjusted = guess.chosen.keys() & {"direction_column", "fee_column"}
    if net is None or net.meaning != Meaning.NET or is_adjusted:
        return []
    return [
        gross
        for gross in guess.sheet.meaning(Meaning.GROSS, Meaning.AMOUNT)
        for fee in guess.sheet.meaning(Meaning.FEE)
        if gross.numbers and net.numbers and fee.numbers
        if all(
            abs(before - after) == abs(charged)
            for before, after, charged in zip(gross.numbers, net.numbers, fee.numbers, strict=True)
        )
    ]


def choose_signs(guess: Guess, is_proven: bool) -> None:
    """Guesses whether signs are turned round, as on a card, which only a person can confirm."""
    chosen, given = guess.chosen, guess.given
    if is_proven or not given.keys().isdisjoint(_SIGN_FIELDS):
        return
    amount = chosen.get("amount_column")
    if (credits := _credits(chosen)) and max(credits) < 0:
        guess.settings["credits_are_negative"] = True
        guess.unproven.append("The credits are negative, and are taken as money in.")
    elif amount and "direction_column" not in chosen:
        is_unsigned = not any(text[0] == "+" for text in amount.values)
        signs = CardSigns(guess.sheet, amount.numbers or ())
        if is_unsigned and "amount_column" not in given and signs.are_likely():
            guess.settings["debits_are_negative"] = False
            guess.unproven.append(
                "It looks like a card's statement, so positive amounts are taken as money out."
            )


def _take_money(guess: Guess, money: Money) -> None:
    for name, column in money.items():
        guess.choose(name, [column])


def _named_money(guess: Guess) -> Iterator[Money]:
    """Yields the ways to an amount that the user or the header gives, the likeliest first."""
    sheet, chosen = guess.sheet, guess.chosen

    def columns(name: str, *meanings: Meaning) -> list[Column]:
        if name in guess.given:
            return [chosen[name]] if name in chosen else []
        found = [each for each in sheet.meaning(*meanings) if not each.is_dates]
        # Beside an amount in any currency, the one headed with a currency is the account's.
        return sorted(found, key=lambda each: (not all(each.cells), not stated_currencies([each])))

    if not chosen.keys() & {"debit_column", "credit_column"}:
        for amount in columns("amount_column", *AMOUNTS):
            if "amount_column" in chosen or not _yields_to_sides(amount, sheet):
                yield from _with_direction_and_fee(guess, amount)
    if "amount_column" not in chosen:
        debits = columns("debit_column", Meaning.DEBIT)
        for debit, credit in zip(debits, columns("credit_column", Meaning.CREDIT), strict=False):
            yield {"debit_column": debit, "credit_column": credit}


def _with_direction_and_fee(guess: Guess, amount: Column) -> Iterator[Money]:
    money = {"amount_column": amount}
    for each in guess.sheet.meaning(Meaning.DIRECTION, Meaning.UNKNOWN, Meaning.TEXT):
        if _gives_direction(each, amount):
            money["direction_column"] = each
            break
    # Whether a fee is on top of the amount or inside it, only a balance can tell.
    fees = [each for each in guess.sheet.meaning(Meaning.FEE) if any(each.numbers or ())]
    with_fees = [money | {"fee_column": fee} for fee in fees]
    yield from sorted([money, *with_fees], key=partial(_steps_that_fit, guess), reverse=True)


def _steps_that_fit(guess: Guess, money: Money) -> int:
    balances = guess.sheet.meaning(Meaning.BALANCE)
    return max(
        (steps_that_fit(guess.sheet, signed_amounts(money), each)[0] for each in balances),
        default=0,
    )


def _unnamed_money(guess: Guess, columns: list[Column]) -> Iterator[Money]:
    for debit, credit in permutations(columns, 2):
        sides = zip(debit.numbers or (), credit.numbers or (), strict=True)
        if not any((out and into) or into < 0 for out, into in sides):
            yield {"debit_column": debit, "credit_column": credit}
    # A balance is seldom negative.
    for each in sorted(columns, key=lambda c: (not all(c.cells), min(c.numbers or ()) >= 0)):
        yield from _with_direction_and_fee(guess, each)


def _credits(chosen: Mapping[str, Column]) -> list[Decimal]:
    """Returns the amounts, as written, that a column or a word says are money in."""
    if credit := chosen.get("credit_column"):
        return list(filter(None, credit.numbers or ()))
    amount, direction = chosen.get("amount_column"), chosen.get("direction_column")
    if not (amount and direction):
        return []
    words = set(map(folded, CREDIT_VALUES))
    rows = zip(amount.numbers or (), direction.cells, strict=False)
    return [number for number, word in rows if number and folded(word) in words]


def _yields_to_sides(amount: Column, sheet: Sheet) -> bool:
    """Says whether columns for money out and in say more than an amount with gaps or no signs."""
    debits = sheet.meaning(Meaning.DEBIT)
    is_unsigned = not any(number < 0 for number in amount.numbers or ())
    has_money_out = any(any(each.numbers or ()) for each in debits)
    return bool(debits) and (not all(amount.cells) or (is_unsigned and has_money_out))


def _is_running(balance: Column) -> bool:
    """Tells a running balance from the latest one, which some banks repeat on every row."""
    return bool(balance.numbers) and (len(balance.values) < 2 or len(set(balance.values)) > 1)


def _gives_direction(column: Column, amount: Column) -> bool:
    numbers = amount.numbers or ()
    is_unsigned = not any(number < 0 for number in numbers)
    if column.meaning == Meaning.DIRECTION:
        out = set(map(folded, DEBIT_VALUES))
        rows = zip(numbers, column.cells, strict=False)
        return is_unsigned or any(number > 0 and folded(word) in out for number, word in rows)
    is_only_sides = all(column.cells) and column.contains_only(*CREDIT_VALUES, *DEBIT_VALUES)
    return is_unsigned and is_only_sides and column.contains_any(*DEBIT_VALUES)
