"""Amounts in the accounting currency follow from their rates, and nothing settled keeps a value."""

from onerater.audit.checks.queries import Check

# Converts an amount at the rate of `r`, to as many decimals as the second has.
_CONVERTED = """
    round(CASE r.quote WHEN r.accounting_currency THEN {0} * r.rate ELSE {0} / r.rate END,
          scale({1}))
"""
# Every valued posting, and every exchange difference's.
_POSTINGS = """
    SELECT j.*, side.* FROM (
        SELECT j.entry, kind, customer, invoice, currency, accounting_currency, debit, credit,
               amount, v.amounts[position] AS worth, false AS is_difference
        FROM journal_values v JOIN journal j USING (entry)
        UNION ALL
        SELECT valued_entry, kind, customer, invoice, currency, accounting_currency, debit, credit,
               0, accounting_amount, true
        FROM journal_additions WHERE debit LIKE 'exchange%%' OR credit LIKE 'exchange%%') j,
    LATERAL (VALUES (debit, 1), (credit, -1)) AS side (account, sign)
    WHERE currency <> accounting_currency
"""

_TAX = Check(
    "converted_tax",
    f"""
    SELECT i.issuer || ' ' || i.number AS subject, i.number, i.customer, i.subscription,
           r.accounting_currency AS currency, abs(r.tax - due.tax) AS amount, r.tax AS stated,
           due.tax AS converted
    FROM invoice_rates r JOIN invoices i ON i.id = r.invoice, LATERAL (
        SELECT coalesce(sum({_CONVERTED.format("t.tax", "r.tax")}),
                        {_CONVERTED.format("i.tax", "r.tax")}) AS tax
        FROM invoice_taxes t WHERE t.invoice = i.id) due
    WHERE r.tax <> due.tax
    """,
    "{number} states {stated} {currency} of tax, but its rate gives {converted}.",
)

# Money that arrived in another currency is worth what arrived, not what it settles.
_ENTRY = Check(
    "entry_value",
    f"""
    SELECT p.entry::text AS subject, p.customer, NULL::text AS subscription, p.worth,
           r.accounting_currency AS currency, abs(p.worth - due.worth) AS amount,
           due.worth AS converted
    FROM (SELECT entry, accounting_currency, currency, kind, min(customer) AS customer,
                 sum(sign * amount) AS amount, sum(sign * worth) AS worth
          FROM ({_POSTINGS}) p WHERE account = 'receivables' AND NOT is_difference
          GROUP BY 1, 2, 3, 4 HAVING bool_or('tax' NOT IN (debit, credit))) p
    JOIN journal_values r USING (entry, accounting_currency),
    LATERAL (SELECT {_CONVERTED.format("p.amount", "p.worth")} AS worth) due
    WHERE p.currency IN (r.base, r.quote) AND p.worth <> due.worth
    """,
    "Entry {subject} of the journal is valued at {worth} {currency}, but its rate gives "
    "{converted}.",
)

_BALANCE = Check(
    "foreign_balance",
    f"""
    SELECT concat_ws(' ', customer, currency, account, accounting_currency) AS subject, customer,
           NULL::text AS subscription, accounting_currency AS currency, abs(p.worth) AS amount,
           account, currency AS own, p.amount AS balance, p.worth, b.accounting_amount AS kept
    FROM (SELECT customer, currency, account, accounting_currency,
                 sum(sign * amount) AS amount, sum(sign * worth) AS worth
          FROM ({_POSTINGS}) p
          WHERE account IN ('receivables', 'prepaid_credit') AND customer IS NOT NULL
          GROUP BY 1, 2, 3, 4) p
    LEFT JOIN foreign_balances b USING (customer, currency, account, accounting_currency)
    WHERE (p.amount, p.worth) IS DISTINCT FROM (b.amount, b.accounting_amount)
       OR (p.amount = 0 AND p.worth <> 0)
    """,
    "{customer} has {balance} {own} on {account}, which the journal values at {worth} {currency} "
    "and the running balance at {kept}.",
)

CURRENCY_CHECKS = (_TAX, _ENTRY, _BALANCE)
