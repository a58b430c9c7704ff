import pytest

SUBSCRIPTIONS = "id,customer,plan,seats,start,notes\na,a,team,1,03/04/2026,\nb,b,gold,1,2026-04-01,"


@pytest.fixture
def file(books, tmp_path):
    books.catalog()
    return tmp_path / "file.csv"


def test_exit_codes_tell_an_unreadable_file_from_refused_rows(books, cli, file):
    assert "Cannot read" in cli("import", "subscriptions", file, code=2).err
    file.write_text(SUBSCRIPTIONS)
    assert "ambiguous" in cli("import", "subscriptions", file, code=2).err
    command = ("import", "subscriptions", file, "--date-order", "dmy")
    assert cli(*command, "--dry-run", "--json", code=1).json["created"] == 1
    assert books.sql("SELECT id FROM subscriptions") == []
    ran = cli(*command, code=1)
    assert "1 new, 0 unchanged, 1 refused" in ran.out
    assert "Line 3 ('b'): The catalog has no plan 'gold'" in ran.err
    assert "not read: 'notes'" in ran.err


def test_usage_and_invoices_are_imported(books, cli, file):
    books.subscribe()
    file.write_text("id;customer;meter;time;value\n1;acme;envelopes;2026-04-01;1.234")
    assert "1 accepted" in cli("import", "usage", file, "--decimal-mark", ",").out
    assert books.sql("SELECT value FROM events") == [(1234,)]
    file.write_text("number,customer,currency,total\nOLD-1,acme,EUR,5")
    assert "1 new" in cli("import", "invoices", file).out
