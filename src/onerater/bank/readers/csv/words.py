"""What banks call their columns, and the words that they put in them, across Europe's languages."""

import re
import unicodedata
from enum import Enum, auto
from functools import lru_cache

from iso4217 import Currency

CURRENCIES = frozenset(currency.code for currency in Currency if currency.exponent is not None)

CREDIT_VALUES = (
    *(
        "C",
        "CR",
        "CRDT",
        "Credit",
        "In",
        "Incoming",
        "Deposit",
        "Money in",
        "Income",
        "Inflow",
        "+",
    ),
    *("H", "Haben", "Eingang", "Gutschrift", "Bij", "K", "Kredit", "Avere", "Entrata", "Haber"),
    *("Abono", "Ingreso", "Credito", "Accredito", "Uznanie", "Inbetalning", "CDT"),
)
DEBIT_VALUES = (
    *("D", "DR", "DB", "DBIT", "Debit", "Out", "Outgoing", "Withdrawal", "Money out", "Expense"),
    *("-", "S", "Soll", "Ausgang", "Belastung", "Af", "Debet", "Dare", "Uscita", "Debe", "Cargo"),
    *("Debito", "Addebito", "Obciazenie", "Utbetalning", "Outflow", "DBT"),
)
BOOKED_VALUES = (
    *("Booked", "BOOK", "Posted", "Completed", "Complete", "Cleared", "Settled", "Executed"),
    *("Sent", "Processed", "Reconciled", "Success", "Successful", "Succeeded", "Paid", "Paidout"),
    *("Gebucht", "Umsatz gebucht", "Abgeschlossen", "Ausgeführt", "Gebuchte Umsätze"),
    *("Exécuté", "Exécutée", "Effectué", "Terminé", "Comptabilisé", "Validé", "Accepté"),
    *("Voltooid", "Geboekt", "Uitgevoerd", "Verwerkt", "Geaccepteerd", "Completado", "Completada"),
    *(
        "Realizado",
        "Ejecutado",
        "Completato",
        "Completata",
        "Eseguito",
        "Contabilizzato",
        "Contabilizzata",
    ),
    *("Concluído", "Concluída", "Udført", "Bogført", "Bokförd", "Bokfört", "Utförd", "Bokført"),
    *("Gennemført", "Slutförd", "Toteutunut", "Zakończono", "Zrealizowana", "Zaksięgowana"),
    *("Dokončeno", "Provedeno", "Zaúčtováno"),
)
PENDING_VALUES = (
    *("Pending", "PDNG", "Processing", "Reserved", "Declined", "Failed", "Cancelled", "Canceled"),
    *("Reverted", "Rejected", "Denied", "Scheduled", "Authorised", "Authorized", "Expired"),
    *("Vorgemerkt", "Umsatz vorgemerkt", "Offen", "Ausstehend", "Abgelehnt", "Fehlgeschlagen"),
    *("Refusé", "Refusée", "Rejeté", "Annulé", "Annulée", "En attente", "En cours", "Échoué"),
    *("In behandeling", "Geweigerd", "Geannuleerd", "Mislukt", "Pendiente", "Rechazado"),
    *("Cancelado", "Denegado", "In sospeso", "Rifiutato", "Annullato", "Non contabilizzato"),
    *("Autorizzato", "Pendente", "Recusado", "Venter", "Reserveret", "Afvist", "Slettet"),
    *("Reserverat", "Reservert", "Oczekująca", "Odrzucona", "Blokada", "Zamítnuto"),
    *("Varaus", "Prenotato", "Da contabilizzare"),
)


class Meaning(Enum):
    BOOKING_DATE = auto()
    DATE = auto()
    OTHER_DATE = auto()
    NET = auto()
    """What the account moved by, where the file also has the amount before fees."""
    AMOUNT = auto()
    GROSS = auto()
    DEBIT = auto()
    CREDIT = auto()
    FEE = auto()
    BALANCE = auto()
    CURRENCY = auto()
    DIRECTION = auto()
    STATUS = auto()
    OWN_ACCOUNT = auto()
    SOME_ACCOUNT = auto()
    """Ours at one bank, the other party's at the next."""
    PAYER_ACCOUNT = auto()
    PAYER = auto()
    NAME = auto()
    REFERENCE = auto()
    BANK_ID = auto()
    TEXT = auto()
    REFUSAL = auto()
    """Filled in only for a row that did not go through."""
    CARD = auto()
    """The card or the shop of a purchase."""
    CATEGORY = auto()
    ASIDE = auto()
    """Says nothing about what moved on the account."""
    UNKNOWN = auto()


# Each the likeliest first.
DATES = (Meaning.BOOKING_DATE, Meaning.DATE, Meaning.OTHER_DATE)
AMOUNTS = (Meaning.NET, Meaning.AMOUNT, Meaning.GROSS)
MOVEMENTS = (*AMOUNTS, Meaning.DEBIT, Meaning.CREDIT)

_AMOUNT = (
    "(amount|betrag|bedrag|montant|importe|importo|montante|valor|belo[bp]|belopp|kwota|umsatz"
    "|[ce]astka|objem|suma|summa|maara|osszege?|iznos|znesek|mutatie|cantidad|monto|value|amt|ποσο|сума|сумма)"
)
_OUT = (
    "(debit[eo]?s?|debet|withdrawals?|paidout|moneyout|outflow|spent|soll|belastung(en)?|ausgang"
    "|lastschrift|ausgaben?|af|out|uscite|addebiti|addebito|dare|cargos?|debe|uttag|ut|utavkonto"
    "|utfrakonto|haevet|obci.zenia|wyp.ata|dr|isplat[ae]|breme|terheles|vydaje?|deebet|debets"
    "|debetas|χρεωση|дебит|дебет|разход|расход)"
)
_IN = (
    "(credit[eo]?s?|kredit|deposits?|paidin|moneyin|inflow|received|haben|gutschrift(en)?|eingang"
    "|einnahmen?|bij|in|entrate|accrediti|accredito|avere|abonos?|haber|ingresos?|insattning(ar)?"
    "|inn|innpakonto|indsat|uznania|wp.ata|lodgements?|cr|uplat[ae]|dobro|jovairas|prijem"
    "|kreedit|kredits|kreditas|πιστωση|кредит|приход)"
)
_EITHER_WAY = f"({_OUT}{_IN}|{_IN}{_OUT})"
_OF_ENTRY = (
    "(transaction|transaktions|dellatransazione|tranzakcio|transactie|transakcji|booking|booked|buchungs|posted|billing|settlement|account|konto|operacji"
    "|(de)?l?a?operation|delatransaction|delmovimiento|operazione|zau.tovana|vmeneu.tu|ввалютесчета|ttc)?"
)
_DAY = "(date|datum|dato|data|fecha|dag|tag$|day$|paiva|pvm|kuupaev|datums|datuma|ημερομηνια|дата)"
_ACCOUNT = "(iban|account|konto|rekening|compte|cuenta|conto|konta|tili|rachun|u.tu|u.et|ucet)"
_OTHER_PARTY = (
    "(counterparty|counterpart|counter(?=acc)|contrepartie|tegenpartij|zahlungsbeteiligte|partner|payer|sender"
    "|auftraggeber|zahlungspflichtig|gegen|tegen|proti|controparte|contraparte|kontrahent|nadawc"
    "|ordinante|ordenante|donneurdordre|emetteur|avs[ae]nd|afsender|maksaja|remitter|debtor|maksja|ellenoldal|наредител)"
)

# The first pattern that is found in a header's key gives its meaning.
_PATTERNS = [
    (meaning, re.compile(pattern))
    for meaning, pattern in (
        (
            Meaning.ASIDE,
            "^orig(?!inaldescr|inator)|dorigine|ursprung|oorspr|p.vodni|foreign|fremdw|^local(am|cu)"
            "|exchange|currencyrate|kurs$|^(kurs|koers|rate|fx|cambio|taux)|^(vat|tva|mwst|btw|iva|tax)"
            "|(amount|montant|total|sales|excl|rate).*(vat|tva|tax|ht)$|^(fee|frais)currency|^(tags?|labels|emoji|budget.*)$"
            "|^(opening|starting|begin|beginning|anfangs|start|initial)(balance|saldo)|balanceimpact"
            "|^(time|timezone|uhrzeit|zeit|zeitzone|tijd|heure|ora|hora|quantity|anzahl)$"
            "|^(bic|swift|blz|bankleitzahl|sortcode|bankcode)|insurance|versicherung|shipping|versand|address"
            "|^adres|adresse|abgerechnet|abschlusszeit|^radnummer$|^(einzelbetrag|individualamount|sousmontant|importosingolo)$"
            "|^(statement|afschrift)n(o|umber|ummer)$|pointage|afstemt|avstemt|reconciled|gekennzeichnet",
        ),
        (Meaning.CATEGORY, "categor|kategor"),
        (Meaning.TEXT, "^(buchungs|umsatz|posterings|avisierungs|bokforings)(text|tekst|details)"),
        (
            Meaning.OTHER_DATE,
            f"^(?=.*{_DAY}).*(val[ue]|valor|walut|rente|interest|arvo|start|debut|begin|initial|final)"
            "|^wertstellung|^(fvalor|wert|dateval)$|^availableon",
        ),
        (
            Meaning.BOOKING_DATE,
            f"^(?=.*{_DAY}).*(book|buchung|boek|post|compta|contab|bogf|bokf|complet|settle|clear"
            "|kirjaus|ksi.gow|zau.tov|konyvel|processed|обработки|verrekening|abschluss|lancamento|defin$)"
            "|^(buchung|booked|bookedat|posted|gebuchtam|bokfort|bogfort)$",
        ),
        (
            Meaning.DATE,
            f"^{_DAY}|{_DAY}(utc|time)?$|^(created(at|on|utc)?|timestamp|fopera(cion|tiva))$",
        ),
        (
            Meaning.DIRECTION,
            f"^({_EITHER_WAY}|dc|cd|dk|sh|drcr|crdr|cdtdbtind)(indicator|ind|flag|code|mark|type|kennzeichen)?$"
            "|^(direction|richtung|sens|sign|segno|signo)$",
        ),
        (Meaning.DEBIT, f"^({_AMOUNT}?{_OUT}|{_OUT}{_AMOUNT})$"),
        (Meaning.CREDIT, f"^({_AMOUNT}?{_IN}|{_IN}{_AMOUNT})$"),
        (Meaning.NET, f"^{_AMOUNT}?(net|netto|neto|total|totale|gesamt){_AMOUNT}?(ttc)?$"),
        (Meaning.GROSS, f"^{_AMOUNT}?(gross|brutto|bruto|brut|lordo){_AMOUNT}?$"),
        (Meaning.AMOUNT, f"^{_OF_ENTRY}{_EITHER_WAY}?{_AMOUNT}{_OF_ENTRY}{_EITHER_WAY}?$"),
        (
            Meaning.FEE,
            "fees?(amount)?$|^(charges?|kosten.*|frais|spesen|tariffa|tarifa|avgift|gebyr|op.ata)$"
            "|gebue?hr|entgelt|comm?iss?ion|prowizja|poplat",
        ),
        (
            Meaning.BALANCE,
            "balance(?!trans)|runningbal|saldo|solde|kontostand|^guthaben$|z.statek|egyenleg|likutis|atlikums"
            "|^(sold(contabil|final)?|disponible|stanje)$|υπολοιπο|салдо|остаток",
        ),
        (
            Meaning.CURRENCY,
            "currency|^(ccy|curr|whg)$|moneta|devies|valutacode|валута|wae?hrung|^munt|monnaie|devise|^valuu?tt?a$|divisa|moneda|moeda|waluta"
            "|^m.na(u.tu)?$|valiuta|devizanem",
        ),
        (
            Meaning.STATUS,
            "^(transaction|payment|booking|buchungs|umsatz)?"
            "(status|state|statut|etat|estado|stato|stav|tila|situacao)(operazione|transakcji)?$",
        ),
        (Meaning.REFUSAL, "storno|cancel|refus|reject|nonexec|neproved|weiger|ablehn|^pending$"),
        (Meaning.CARD, "card|kaart|karte|carte|tarjeta|kartya|merchant"),
        (Meaning.ASIDE, f"^(bic|bank(?!account)|bezeichnung).*{_ACCOUNT}"),
        (
            Meaning.OWN_ACCOUNT,
            "^((iban)?auftraggeberkonto|ibanducompte|ibankontoinhaber|eigene.*)$",
        ),
        (Meaning.PAYER_ACCOUNT, f"^(payee|beneficiary|recipient){_ACCOUNT}|tegenrekening$"),
        (Meaning.PAYER, "^tegenrekeninghouder$"),
        (Meaning.PAYER, f"^(name?|naam|nom|nazev|nazwa|navn).*{_OTHER_PARTY}|^counteraccountname"),
        (Meaning.PAYER_ACCOUNT, f"{_OTHER_PARTY}.*{_ACCOUNT}|{_ACCOUNT}.*{_OTHER_PARTY}"),
        (
            Meaning.OWN_ACCOUNT,
            "auftragskonto|^(own|my|source)?account(name)?$|^(ibanbban|kontoname|kontobezeichnung"
            "|nomducompte|.islou.tu|product|produkt|produit)$",
        ),
        (
            Meaning.SOME_ACCOUNT,
            f"^(bank|posted|iban|numero?|numerode|n)?{_ACCOUNT}(num(ber|mer|ero)?|nr|no)?(iban)?$",
        ),
        (Meaning.PAYER, f"{_OTHER_PARTY}(?!.*(bic|bank|id$|code|ref))"),
        (
            Meaning.NAME,
            "^(payee(name)?|name|naam|nom|nome|nombre|navn|namn|nimi|beneficiar.|beneficiaire)$"
            "|begue?nstigte|empfae?nger(in)?$|^naamomschrijving$|^recipient$|^mottagare$",
        ),
        (
            Meaning.REFERENCE,
            "gestructureerd|structure|creditorref|betalingskenmerk|^(viitenumero|viite|kid|ocr|vs)$"
            "|variabiln",
        ),
        (
            Meaning.BANK_ID,
            "^(transferwise|wise|transaction|transactions|transaktions|txn|unique|fit|entry|booking"
            "|balancetransaction|buchungs|umsatz)?id$|^transa[ck]tions?(no|nr|number|nummer)$"
            "|^transaktionscode$|^(id|identifiant|numero|numer|nr|n|no|codice)(de|della)?(la)?trans"
            "|^(id|numer)(pohybu|operace|operacji)$|^(bankreference|transactionreferencenumber|volgnr|identificador|arkistointitunnus)$",
        ),
        (
            Meaning.TEXT,
            "descri|detail|narrati|memo|referen|remittance|purpose|message|text|tekst|subject|note"
            "|verwendungszweck|^vwz|mitteilung|beschreibung|betreff|omschrijving|mededeling|libell"
            "|communication|motif|concepto|causale|beskriv|melding|meddelande|viesti|tytu|opis"
            "|nachricht|bericht|zprava|poznamka|comment|label|particulars|historico|kozlemeny|paaisk|selgitus|^desc$|^reason$",
        ),
    )
]
_IN_ENGLISH = re.compile(
    "^$|amount|value|net$|gross|total$|debit|credit|withdraw|deposit|paid|money|flow|spent|received"
)
_OTHER_BASIS = re.compile(
    r"\((local|locale|lokal|HT|(excl|exkl|ohne|sin|escl).*|(in )?(cents?|pence|minor.*))\)",
    re.IGNORECASE,
)
_BRACKETS = re.compile(r"\(.*?\)|\[.*?\]")
_CODE = re.compile(r"(?:\b(?:in|en|em|i|v|w) )?(?<![A-Za-z])([A-Z]{3})(?![A-Za-z])")
_SYMBOLS = {"€": "EUR", "£": "GBP", "zł": "PLN", "Kč": "CZK", "₹": "INR"}
_EURO = re.compile(r"\b(?:(?:in|en) )?euro[sa]?\b", re.IGNORECASE)
_PLAIN_LETTERS = str.maketrans({"ø": "o", "ł": "l", "æ": "ae", "đ": "d"})


@lru_cache(maxsize=4096)
def meaning_of(header: str) -> Meaning:
    if _OTHER_BASIS.search(header):
        return Meaning.ASIDE
    key = _key(header)
    return next((meaning for meaning, each in _PATTERNS if each.search(key)), Meaning.UNKNOWN)


def is_english(amount_header: str) -> bool:
    return amount_header.isascii() and bool(_IN_ENGLISH.search(_key(amount_header)))


def currencies_in(text: str) -> set[str]:
    """Returns the currencies that a text names beyond doubt: "$" and "kr" name several."""
    symbols = {code for symbol, code in _SYMBOLS.items() if symbol in text}
    return symbols | CURRENCIES.intersection(_CODE.findall(_EURO.sub("EUR", text)))


def folded(text: str) -> str:
    """Puts the text in small letters and drops its accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold().translate(_PLAIN_LETTERS))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _key(header: str) -> str:
    """Returns the letters and digits, without a currency or a remark in brackets."""
    bare = _BRACKETS.sub("", _EURO.sub("", header[:200]))
    bare = _CODE.sub(lambda code: "" if code[1] in CURRENCIES else code[0], bare)
    bare = re.sub(r"\b(in|en) [€£]", "", bare)
    if not bare.strip(" €£$") and len(currencies_in(header)) == 1:
        return "amount"  # Some banks head the amounts with their currency alone.
    return "".join(filter(str.isalnum, folded(bare)))
