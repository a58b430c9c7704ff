"""Files shaped as the ECB's are, with made-up rates, and shorthand for entering one."""

import io
import zipfile

from onerater.currencies.recording import NewRate, enter_rate
from onerater.currencies.valuing import value_journal


def ecb_xml(days):
    """`days` gives each day's rates by currency."""
    cubes = "".join(
        f"<Cube time='{day}'>\n"
        + "".join(f"<Cube currency='{code}' rate='{rate}'/>\n" for code, rate in rates.items())
        + "</Cube>\n"
        for day, rates in days.items()
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<gesmes:Envelope xmlns:gesmes="http://www.gesmes.org/xml/2002-08-01"'
        ' xmlns="http://www.ecb.int/vocabulary/2002-08-01/eurofxref">\n'
        f"<gesmes:subject>Reference rates</gesmes:subject>\n<Cube>{cubes}</Cube></gesmes:Envelope>"
    ).encode()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def rate(books, value, date, quote="USD", base="EUR", **more):
    request = NewRate(base=base, quote=quote, rate=value, date=date, **{"is_checked": True} | more)
    return enter_rate(books.engine, request)


def valued(books, query):
    with books.engine.db.connection() as connection:
        accounting = value_journal(connection)
    return books.sql(query, [accounting])


def worth(books, first="2000-01-01", last="9999-12-31"):
    """Each account's debits less credits on those days, in the accounting currency."""
    query = f"""
        SELECT account, sum(accounting_amount)::text FROM valued_postings(%s)
        WHERE date BETWEEN '{first}' AND '{last}' GROUP BY 1 HAVING sum(accounting_amount) <> 0
    """
    return dict(valued(books, query))
