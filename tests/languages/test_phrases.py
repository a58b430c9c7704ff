"""Every language has every phrase, with the same placeholders, and the code uses just those."""

import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from string import Formatter
from typing import get_args

import pytest

import onerater
from onerater.catalog.seller import TaxCategory
from onerater.documents.fonts import printable
from onerater.documents.statement import StatementKind
from onerater.errors import InvalidInputError
from onerater.languages.names import NAMES, Language, check_language
from onerater.languages.phrases import Phrase, from_stored, to_stored, wording_in

ENGLISH = wording_in("en").texts
# Other modules have dotted names that are no phrases, such as Stripe's events.
WORDS = re.compile(r"\.languages\.|\.qualify\(")
KEY = re.compile(r"""["']((?:line|tax|vat|page|payment|mail|statement)\.[a-z_]+)["']""")


def placeholders(texts):
    return {
        key: sorted(name for _, name, _, _ in Formatter().parse(text) if name is not None)
        for key, text in texts.items()
    }


@pytest.mark.parametrize("language", get_args(Language))
def test_a_language_has_every_phrase_and_placeholder(language):
    texts = wording_in(language).texts
    assert language in NAMES
    assert placeholders(texts) == placeholders(ENGLISH)
    assert [key for key, text in texts.items() if not text or "[U+" in printable(text)] == []


@pytest.mark.parametrize("language", sorted(set(NAMES) - {"en"}))
def test_no_sentence_is_left_in_english(language):
    def words(text):
        return re.findall(r"\w{2,}", re.sub(r"{\w+}", "", text))

    same = [text for key, text in wording_in(language).texts.items() if text == ENGLISH[key]]
    assert [text for text in same if len(words(text)) > 1] == []


def test_the_code_uses_the_phrases_that_there_are():
    sources = Path(onerater.__file__).parent.rglob("*.py")
    texts = [text for path in sources if WORDS.search(text := path.read_text())]
    used = {key for text in texts for key in KEY.findall(text)}
    # Keys that the code puts together, and those of the reasons that the books keep.
    used |= {f"vat.{each}" for each in get_args(TaxCategory)} | {"dates.short", "dates.long"}
    used |= {f"tax.{each}" for each in get_args(TaxCategory) if each != "standard"}
    kinds = set(get_args(StatementKind)) - {"invoice", "credit_note", "credit_applied"}
    used |= {f"statement.{each}" for each in kinds}
    assert used | {"tax.reverse_charge_in_eu", "tax.outside_the_eu"} == set(ENGLISH)


@pytest.mark.parametrize(
    ("language", "figure", "day"),
    [
        ("en", "-1,234,567.0050", "5 March 2026"),
        ("de", "-1.234.567,0050", "5. März 2026"),
        ("fr", "-1\u202f234\u202f567,0050", "5 mars 2026"),
        ("nl", "-1.234.567,0050", "5 maart 2026"),
        ("es", "-1.234.567,0050", "5 de marzo de 2026"),
        ("it", "-1.234.567,0050", "5 marzo 2026"),
    ],
)
def test_figures_and_days_are_local(language, figure, day):
    words = wording_in(language)
    assert (words.figure("-1,234,567.0050"), words.day(date(2026, 3, 5), "long")) == (figure, day)


def test_a_stored_phrase_comes_back_whole_and_users_text_is_no_template():
    name = Phrase("line.late_usage", {"name": "{name} 1,000.5 {0.__class__}"})
    phrase = name.within("line.less_set_off", whole=Decimal("1200.00"), part=Decimal("0.50"))
    assert wording_in("de").text_of(from_stored(to_stored(phrase), "")) == (
        "{name} 1,000.5 {0.__class__} (nachgemeldete Nutzung)"
        " (1.200,00, abzüglich 0,50 aus Rabatten und Guthaben dieses Zeitraums)"
    )


def test_a_language_is_read_as_people_write_it():
    assert set(map(check_language, ["de", "DE", "de-AT", "de_CH", "German", "deutsch"])) == {"de"}
    with pytest.raises(InvalidInputError, match="use one of en, de, fr, nl, es, it"):
        check_language("pl")
