import pytest

from onerater.bank.csv_reading import first_reading
from onerater.errors import InvalidInputError
from tests.bank.readers.files import entries


def read(content):
    data = content.encode()
    reading = first_reading(data, {"account": "main", "currency": "EUR"})
    return entries(data, reading.to_save.mapping), " ".join(reading.doubts)


@pytest.mark.parametrize(
    "content",
    [
        "Bokföringsdag;Belopp;Rubrik\n2026-04-02;119,00;R-1\n2026-04-03;-40,00;x",
        "Fecha;F.Valor;Concepto;Importe\n02/04/2026;05/04/2026;R-1;119\n03/04/2026;05/04/2026;x;-40",
        "Data contabile;Accrediti;Addebiti;Causale\n02/04/2026;119,00;;R-1\n03/04/2026;;-40,00;x",
        "#Data księgowania;#Tytuł;#Kwota\n2026-04-02;R-1;119,00 EUR\n2026-04-03;x;-40,00 EUR",
        "Datum;Af Bij;Bedrag (EUR);Mededelingen\n20260402;Bij;119,00;R-1\n20260403;Af;40,00;x",
        "Valuta;Text;Umsatz in EUR\n02.04.26;R-1;119\noffen;y;5\n03.04.26;x;-40",
        "Data,Texto,Valor\n2026.04.01.,Saldo Anterior,7\n2026.04.02.,R-1,119\n2026.04.03.,x,-40",
        "Date,Text,Amount,Balance\n2026-04-02,R-1,119,119\n2026-04-02,Part,,\n2026-04-03,x,-40,79",
        # The balance shows that the fee is on top.
        "Date,Text,Amount,Fee,Balance\n2026-04-02,R-1,119,0,119\n2026-04-03,x,-39,1,79",
        "Date,Text,Amount,Fee,Balance\n2026-04-02,R-1,119,0,119\n2026-04-03,x,-40,1,79",
        "Date,Text,Gross,Fee,Net\n2026-04-02,R-1,120,-1,119\n2026-04-03,x,-40,0,-40",
        "Date,Text,Total (excl. VAT),Total amount\n2026-04-02,R-1,100,119\n2026-04-03,x,0,-40",
        "Date,Text,Amount (EUR),Currency\n2026-04-02,R-1,119,USD\n2026-04-03,x,-40,",
        'Date,Text,Amount\n2026-04-02,"R-1 "Pro" plan",119\n2026-04-03,"x,-40',
        '"Date";"Text";"Amount"\n"2026-04-02";"R-1 12" disc; two";"119"\n"2026-04-03";"x";"-40"',
        'Date,Text,Amount\n2026-04-02,"R-1,119\n2026-04-03,x",-40',
        'Date,Text,Amount\n2026-04-02,"R-1\nand more",119\n2026-04-03,x,-40',
        "Date;Text;Amount\n2026-04-02;R-1; thanks; Acme;119\n2026-04-03;x;-40",
    ],
)
def test_what_the_header_proves_is_read_without_a_doubt(content):
    found, doubts = read(content)
    assert [(str(e.booking_date), e.amount, e.currency) for e in found] == [
        ("2026-04-02", 119, "EUR"),
        ("2026-04-03", -40, "EUR"),
    ]
    assert "R-1" in found[0].text and not doubts


def test_a_running_balance_proves_a_file_without_a_header():
    found, doubts = read(
        "11111111;2026-04-04;c;85.00;6.00\n11111111;2026-04-03;b;79.00;-40.00\n"
        "11111111;2026-04-02;a;119.00;119.00"
    )
    assert ([entry.amount for entry in found], doubts) == ([6, -40, 119], "")


@pytest.mark.parametrize(
    ("content", "doubt"),
    [
        ("2026-04-02,a,5.00", "amount is in the column with '5.00'"),
        ("Date,Amount\n02/04/2026,5.00", "day comes first"),
        ("Datum;Belopp\n26-04-02;5,00", "day comes first"),
        ("Date,Amount,Fee\n2026-04-02,119.00,3.00", "include the column 'Fee'"),
        ("Date,Amount,Withheld\n2026-04-02,119.00,3.00", "other amounts in the column 'Withheld'"),
        ("Date,Amount,Way\n2026-04-02,119.00,U", "'Way' may give it"),
        ("Date,Amount,Type\n2026-04-02,119.00,Direct Debit", "'Type' may give it"),
        ("Date,Amount\n2026-04-02,119.00\n2026-04-03,40.00 CR", "marked as money in"),
        ("Date,Amount,Balance\n2026-04-02,9,100\n2026-04-03,40,60", "balance falls"),
        ("Date,Card Member,Amount\n2026-04-02,A B,119.00", "card's statement"),
        ("Date,Merchant Name,Amount\n2026-04-02,Shop,119.00", "card's statement"),
        ("Date,Amount,Category\n2026-04-02,119.00,Travel", "card's statement"),
        ("Date,Amount,Motif du refus\n2026-04-02,119.00,Compte clos", "may not be booked"),
        ("Date,Amount,Saldo CHF\n2026-04-02,119.00,5.00", "has CHF, not EUR"),
        ("Date,Description,Amount" + "\n2026-04-02,Shop,9.00" * 5, "card's statement"),
        ("Date,Amount,Fee" + "\n2026-04-02,-9.00,0" * 1500 + "\n2026-04-03,5,1", "'Fee'"),
        ("Date,Amount (USD)\n2026-04-02,119.00", "has USD, not EUR"),
        ("Date,Amount\n2026-04-02,£119.00", "has GBP, not EUR"),
        ("Date,Amount\n2026-04-02,$119.00", "in dollars"),
        ("Date,Amount,Currency\n2026-04-02,119.00,Dollar", "another currency"),
        ("Date,Amount,Result\n2026-04-02,-1,Fine\n2026-04-02,9,Declined", "may not be booked"),
        ("Date,Amount,Account\n2026-04-02,-1,Main\n2026-04-02,9,Savings", "several accounts"),
    ],
    ids=lambda value: value[:40],
)
def test_what_could_change_the_meaning_makes_the_mapping_unproven(content, doubt):
    assert doubt in read(content)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Date,Amount,Memo\n2026-04-01,5,a\n2026-04-02,1,234.50,a", "Line 3 has too many"),
        ("Date,Payee,Amount,Memo\n2026-04-01,a,5,b\n2026-04-02,Acme,12,7.5,a", "Line 3 has too"),
        ('Date,Text,Amount\n2026-04-01,a,"5.00"\n2026-04-02,b,"11', "Line 3"),
        (
            "Date,Amount,Balance\n2026-04-01,5,5\n2026-04-02,,9\n2026-04-03,1,10",
            "Line 3.*no amount",
        ),
        ("Date,Amount,Balance\n2026-04-01,,5\n2026-04-02,4,9\n2026-04-03,1,10", "Line 2.*no am"),
        ("Date,Amount,Balance\n2026-04-01,5,5\n2026-04-02,4,9\n2026-04-03,,10", "Line 4.*no am"),
        ("Date,Amount,Status\n2026-04-02,5,Held", "'Held' is unknown"),
        ("Date,Wieviel\n2026-04-02,5", "which column is the amount.*'Date', 'Wieviel'"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(content)
