"""Telling a card's statement, whose purchases may be positive, from an account's."""

import re
from collections.abc import Sequence
from decimal import Decimal

from onerater.bank.readers.csv.columns import Sheet
from onerater.bank.readers.csv.words import CREDIT_VALUES, Meaning, folded

_THANKS = re.compile(
    r"\b(payment.{0,20}thank|zahlung.{0,20}dank|bedankt.{0,20}betaling|(paiement|prelev).{0,40}merci)"
)
_REPAYMENT = re.compile(
    r"payment(?! (sent|to)\b)|pymt|autopay|directpay|refund|cashback|ausgleich|ihre zahlung"
)
_RECEIPT = re.compile(
    r"transf|uberweis|ueberweis|gutschr|eingang|\bvir(ement)?\b|bonifico|accredit|overschrijving"
    r"|overboeking|przelew|abono|\b(sepa|ach|bacs|wire|credit|deposit|income|interest|salary)\b"
    r"|received|invoice|\binv\b|\binv\d|rechnung|factu|fattura|faktura|\brf\d\d"
)
# A card's export has no other party's account, and no provider's net amount.
_ONLY_OF_ACCOUNTS = (Meaning.PAYER, Meaning.PAYER_ACCOUNT, Meaning.REFERENCE, Meaning.NET)
_REMITTANCE = re.compile("verwendungszweck|remittance|purpose|mededeling|communication|causale")


class CardSigns:
    """What a file's words say about its amounts, read with money in positive."""

    def __init__(self, sheet: Sheet, amounts: Sequence[Decimal]) -> None:
        self._sheet = sheet
        words = sheet.meaning(Meaning.TEXT, Meaning.NAME, Meaning.CATEGORY, Meaning.UNKNOWN)
        self._positive: list[str] = []
        self._negative: list[str] = []
        for at, amount in enumerate(amounts):
            text = " ".join(folded(each.cells[at]) for each in words)
            if amount:
                (self._positive if amount > 0 else self._negative).append(text)
        self._is_mostly_positive = len(self._positive) > len(self._negative)
        self._has_thanks = any(map(_THANKS.search, self._negative))

    def are_likely(self) -> bool:
        """Looks for few negative amounts, with a card on each row or thanks for a repayment."""
        has_cards = any(all(each.cells) for each in self._sheet.meaning(Meaning.CARD))
        if self._has_thanks:
            return len(self._positive) >= len(self._negative)
        return has_cards and self._is_mostly_positive

    def are_possible(self, *, is_borne_out: bool) -> bool:
        """Says whether the file may be a card's statement.

        A running balance alone does not settle it, as a card's may be what is owed.
        """
        positive, negative = self._positive, self._negative
        has_a_card = any(each.values for each in self._sheet.meaning(Meaning.CARD))
        if self._has_thanks or self.are_likely():
            return True
        if has_a_card and self._is_mostly_positive and not is_borne_out:
            return True
        if not positive or len(positive) < len(negative):
            return False
        categories = [each for each in self._sheet.meaning(Meaning.CATEGORY) if any(each.cells)]
        has_categories = any(not each.contains_any(*CREDIT_VALUES) for each in categories)
        if has_categories and not (negative or is_borne_out):
            return True
        receipts = sum(bool(_RECEIPT.search(text)) for text in positive)
        if receipts * 2 >= len(positive) or self._has_columns_of_an_account():
            return False
        is_lopsided = len(positive) >= 3 * len(negative) and not is_borne_out
        return is_lopsided or all(map(_REPAYMENT.search, negative))

    def _has_columns_of_an_account(self) -> bool:
        headers = (folded(each.header) for each in self._sheet.columns)
        return bool(self._sheet.meaning(*_ONLY_OF_ACCOUNTS)) or any(
            map(_REMITTANCE.search, headers)
        )
