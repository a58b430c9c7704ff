"""The words and figures of a statement of account, laid out as an invoice is."""

from onerater.documents.figures import Figures
from onerater.documents.fonts import printable
from onerater.documents.letterhead import letterhead
from onerater.documents.statement import Statement, StatementLine
from onerater.languages.phrases import Wording, wording_in


def statement_content(statement: Statement) -> dict[str, object]:
    """Makes the template's input."""
    words = wording_in(statement.language)
    say, last_day = words.say, words.day(statement.last_day)
    closing = {line.currency: line.balance for line in statement.lines}
    balances = [Figures(words, code).money(balance) for code, balance in closing.items()] or ["0"]
    period = Figures(words, "").days(statement.first_day, statement.last_day)
    columns = ("page.description", "statement.date", "payment.amount", "statement.balance")
    is_in_credit = any(balance < 0 for balance in closing.values())
    return {
        **letterhead(statement),
        "labels": {
            "seller": say("page.from"),
            "buyer": say("page.customer"),
            "columns": [say(key) for key in columns],
            "page_of": say("page.page_of", page="{page}", pages="{pages}"),
        },
        "title": say("statement.title"),
        "number": period,
        "headline": {
            "label": say("statement.closing"),
            "amount": " · ".join(balances),
            "detail": last_day,
        },
        "facts": [
            (say("page.issue_date"), words.day(statement.issue_date)),
            (say("statement.period"), period),
            (say("page.customer"), printable(statement.buyer.id or "")),
        ],
        "references": [],
        "lines": [_line(words, line) for line in statement.lines],
        # The last is the one set in bold.
        "totals": [(say("statement.closing"), " · ".join(balances))],
        "notes": [(say("page.note"), say("statement.in_your_favour"))] if is_in_credit else [],
        "payment": [],
    }


def _line(words: Wording, line: StatementLine) -> dict[str, str]:
    figures = Figures(words, line.currency)
    table = "page" if line.kind in ("invoice", "credit_note", "credit_applied") else "statement"
    what = [words.say(f"{table}.{line.kind}"), line.about]
    # The template's three columns of figures are named for an invoice's.
    return {
        "description": printable(" · ".join(filter(None, what))),
        "details": "",
        "quantity": words.day(line.day),
        "unit_price": "" if line.amount is None else figures.amount(line.amount),
        "amount": figures.money(line.balance),
    }
