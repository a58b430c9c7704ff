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
        "Date,Text,Amount,Fee,Balance\n2026-04-02,R-1,119,0,119\n2026-04-03,x,-40,1,79",
        "Date,Text,Amount,Debit,Credit\n2026-04-02,R-1,119,,119\n2026-04-03,x,40,40,",
        "Date,Text,Amount,Debit/Credit Flag\n2026-04-02,R-1,119,C\n2026-04-03,x,40,D",
        'Datum;Text;Umsatz; \n02.04.2026;"R-1\nApril";119,00;H\n03.04.2026;x;40,00;S',
        "Datum;Text;Betrag\n02.04.2026;R-1;119\n03.04.2026;Kartenzahlung MARKT SAGT DANKE;-40",
        "Datum;Text;Betrag\n01.04.2026;Kontostand;7\n02.04.2026;R-1;119\n03.04.2026;x;-40",
        "Data;Causale;Importo\n02.04.2026;R-1;119\n03.04.2026;x;-40\n30.04.2026;|SALDO FINALE;79",
        "Дата,Text,Приход,Расход\n02.04.2026,R-1,119,0\n03.04.2026,x,0,40",
        "Date,Text,Amount,Currency\n2026-04-01,New card,,\n2026-04-02,R-1,119,EUR\n"
        "2026-04-03,x,-40,EUR",
        "Date,Text,Amount\nPending transactions\n2026-04-04,y,5\nPosted transactions\n"
        "2026-04-02,R-1,119\n2026-04-03,x,-40",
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


@pytest.mark.parametrize(
    "content",
    [
        # The balance shows that the fee is on top.
        "Date,Name,Amount,Fee,Balance\n2026-04-01,x,-40,0,60\n2026-04-02,Acme,119,3,176",
        "Date,Name,Gross,Fee,Net\n2026-04-01,x,-40,0,-40\n2026-04-02,Acme,119,-3,116",
        "Date,Name,Gross,Fee,Net\n2026-04-01,x,-40,0,-40\n2026-04-02,Acme,119,3,116",
    ],
)
def test_a_fee_is_an_entry_of_its_own(content):
    found, doubts = read(content)
    assert [(e.amount, e.counterparty) for e in found] == [(-40, "x"), (119, "Acme"), (-3, "")]
    assert not doubts


def test_a_last_row_that_sums_up_the_others_is_no_entry_whatever_it_is_called():
    rows = "Date,Text,Amount\n2026-04-01,a,-5\n2026-04-02,b,-6\n,Razem,"
    assert [entry.amount for entry in read(rows + "-11")[0]] == [-5, -6]
    with pytest.raises(InvalidInputError, match="Line 4"):
        read(rows + "-12")


def test_a_balance_from_before_each_row_does_not_turn_the_signs():
    found, doubts = read("2026-04-01,100.00,-5.00\n2026-04-02,95.00,-6.00\n2026-04-03,89.00,9.00")
    assert ([(e.amount, e.balance) for e in found], doubts) == (
        [(-5, None), (-6, None), (9, None)],
        "",
    )


def test_dates_that_follow_the_calendar_in_one_order_only_prove_it():
    days = ["03/09/2026", "03/11/2026", "04/02/2026", "04/05/2026"]
    found, doubts = read("Date,Amount" + "".join(f"\n{day},-5" for day in days))
    assert (str(found[0].booking_date), doubts) == ("2026-03-09", "")


@pytest.mark.parametrize(
    ("content", "amounts", "doubt"),
    [
        ("Date,Card No,Amount\n2026-04-02,1234,9.00", [-9], "taken as money out"),
        (
            "Date,Text,Amount\n2026-04-01,a,9\n2026-04-02,b,3\n2026-04-03,Payment - thank you,-12",
            [-9, -3, 12],
            "taken as money out",
        ),
        ("Date,Debit,Credit\n2026-04-02,9,\n2026-04-03,,-9", [-9, 9], "credits are negative"),
        ("Date,Amount\n2026-04-02,-9\nPending payments\n2026-04-03,9", [-9], "below the heading"),
        ("Pending payments\nDate,Amount\n2026-04-03,-9", [], "below the heading"),
        ("Date,Amount,D/C\n2026-04-02,9,D\n2026-04-03,-9,C", [-9, 9], "credits are negative"),
        (
            "Date,Booking date,Amount\n2026-04-02,2026-04-02,-9\n2026-04-03,,119",
            [-9],
            "left out as not booked",
        ),
    ],
)
def test_the_likelier_reading_is_offered_but_not_taken(content, amounts, doubt):
    found, doubts = read(content)
    assert [entry.amount for entry in found] == amounts and doubt in doubts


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
        ("Date,Description,Amount\n2026-04-02,Shop,9.00", "card's statement"),
        ("Date,Text,Amount\n2026-04-02,Shop,9\n2026-04-03,Online payment,-90", "card's statement"),
        ("Date,Text,Amount,Balance\n2026-04-02,Shop,9,19\n2026-04-03,Bar,3,22", "card's statement"),
        ("Date,Payer,Type,Amount\n2026-04-02,A,Transfer sent,9.00", "'Type' may give it"),
        ("Date;Nom;Montant\n1/7/2026;a;-9,00\n1/8/2026;b;-3,00", "day comes first"),
        ("Date;Libellé;Montant\n2026-04-01;Solde;70\n2026-04-02;x;-9", "70 may be a balance"),
        ("Date,Name,Text,Amount\n2026-04-02,Main,Closing balance April,-9", "may be a balance"),
        ("Date,Text,Amount\n2026-04-02,PENDING Acme,9\n2026-04-01,x,-9", "may not be booked"),
        ("Date,Amount\n2026-04-02,-9\nSavings\nDate,Amount\n2026-04-02,9", "from line 4 on"),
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
        ("Date,Amount (cents)\n2026-04-02,11900", "which column is the amount"),
        ("Date,Amount,Currency,Other\n2026-04-01,,,5.00\n2026-04-02,4,EUR,", "Line 2.*no amount"),
        ("Date,Wieviel\n2026-04-02,5", "which column is the amount.*'Date', 'Wieviel'"),
    ],
)
def test_what_can_be_read_in_two_ways_is_refused(content, message):
    with pytest.raises(InvalidInputError, match=message):
        read(content)
