"""The :86: field, which each country fills in its own way."""

import re
from collections import defaultdict
from typing import NamedTuple

from onerater.bank.readers.statement import compact, joined

# German and Polish banks: 166?00GUTSCHRIFT?20SVWZ+Invoice 7?32Name
_SUBFIELDS = re.compile(r"(\d{3,4})?\s?([?~<>^])\d\d")
_SEPA_WORDS = re.compile(r"(EREF|KREF|MREF|CRED|DEBT|COAM|OAMT|SVWZ|ABWA|ABWE|IBAN|BIC)\+")
_RETURN_TRANSACTION_CODES = {"108", "109", "159", "181"}
# Dutch and international banks: /NAME/Name/REMI/Invoice 7
_CODE_WORDS = re.compile(
    r"/(TRTP|IBAN|BIC|NAME|REMI|EREF|MARF|CSID|ORDP|BENM|ULTC|ULTD|PURP|RTRN|ADDR|CNTP|ISDT"
    r"|PREF|KREF|SVCL|OCMT|CHGS|EXCH|TRCD|CDTRREFTP|CDTRREF|RFB|ROC)(?=/)"
)
_ACCOUNT_AND_NAME = re.compile(r"REK: (\S{1,34})/NAAM: (.*)")
_IBAN = re.compile(r"[A-Z]{2}\d\d[A-Z0-9]{11,30}")
_FULL_LINE_CHARACTERS = 61
_FULL_SUBFIELD_CHARACTERS = 27


class Description(NamedTuple):
    remittance: str = ""
    notes: str = ""
    counterparty: str = ""
    iban: str = ""
    references: tuple[str, ...] = ()
    end_to_end_id: str = ""
    is_return: bool = False


def describe(fields: list[list[str]], supplement: str) -> Description:
    """Reads the lines of an entry's :86: fields, and the second line of its :61:."""
    whole = "".join(line for lines in fields for line in lines).strip()
    if match := _SUBFIELDS.match(whole[3:] if whole[:3] == whole[3:6] else whole):
        found = _from_subfields(whole, match[1] or "", match[2])
    elif _CODE_WORDS.match(whole):
        found = _from_code_words(whole)
    else:
        text = joined(*(_unwrapped(lines, _FULL_LINE_CHARACTERS) for lines in fields))
        named = _ACCOUNT_AND_NAME.search(text)
        found = Description(
            notes=text,
            counterparty=named[2] if named else "",
            iban=_iban(named[1] if named else ""),
        )
    if iban := _iban(supplement):
        return found._replace(iban=found.iban or iban)
    return found._replace(notes=joined(found.notes, supplement))


def _from_subfields(whole: str, transaction_code: str, mark: str) -> Description:
    subfields = _by_keyword(re.split(rf"{re.escape(mark)}(\d\d)", whole))

    def run(*numbers: int) -> str:
        pieces = [piece for number in numbers for piece in subfields[f"{number:02}"]]
        return _unwrapped(pieces, _FULL_SUBFIELD_CHARACTERS)

    words = _by_keyword(_SEPA_WORDS.split(run(*range(20, 30), *range(60, 66))))
    return Description(
        remittance=joined(*words[""], *words["SVWZ"]),
        notes=joined(run(0), *words["KREF"], *words["ABWA"], *words["EREF"]).replace(
            "NOTPROVIDED", ""
        ),
        counterparty=run(32, 33),
        iban=_iban(run(31)) or _iban(run(38)) or _iban(joined(*words["IBAN"])),
        end_to_end_id=joined(*words["EREF"]),
        is_return=transaction_code in _RETURN_TRANSACTION_CODES,
    )


def _from_code_words(whole: str) -> Description:
    words = _by_keyword(_CODE_WORDS.split(whole))

    def value(word: str) -> str:
        return joined(*(piece.strip("/ ") for piece in words[word]))

    account, _, name, *_ = [*"".join(words["CNTP"]).removeprefix("/").split("/"), "", ""]
    remittance, reference = value("REMI").removeprefix("USTD").lstrip("/"), value("CDTRREF")
    if remittance.startswith("STRD/"):
        reference = remittance.rpartition("/")[2]
    return Description(
        remittance=joined(remittance, value("RFB"), value("ROC")),
        notes=joined(value("TRTP"), value("KREF"), value("PREF"), value("ULTD")),
        counterparty=name or value("NAME") or value("ORDP") or value("BENM"),
        iban=_iban(account) or _iban(value("IBAN")),
        references=(reference,) if reference else (),
        end_to_end_id=value("EREF"),
        is_return=bool(words["RTRN"]),
    )


def _by_keyword(split: list[str]) -> dict[str, list[str]]:
    """Groups the result of splitting on keywords. What comes before the first is under ""."""
    values = defaultdict(list)
    for keyword, value in zip(["", *split[1::2]], split[::2], strict=True):
        values[keyword].append(value)
    return values


def _unwrapped(pieces: list[str], full_characters: int) -> str:
    """Joins the pieces, with no space after a full one: that was cut wherever room ran out."""
    return "".join(piece if len(piece) >= full_characters else f"{piece} " for piece in pieces)


def _iban(text: str) -> str:
    return compact(text) if _IBAN.fullmatch(compact(text)) else ""
