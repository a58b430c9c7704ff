"""Our documents bear the seller's date, and the tax that their buyer and period call for."""

import json

from onerater.audit.checks.queries import Check, Violation
from onerater.catalog.days import zone_of
from onerater.catalog.pricebook import PriceBook
from onerater.findings.wording import command

# Those that stand, and were worked out under today's rules. One that was entered again after a
# restore is a copy of whatever had been issued.
_DOCUMENTS = """
    WITH sellers AS MATERIALIZED (
        SELECT version, effective_from, content -> 'seller' AS seller FROM catalogs),
    documents AS (
        SELECT i.*, s.seller, %(zones)s::jsonb ->> i.catalog_version::text AS zone, s.effective_from
        FROM invoices i JOIN sellers s ON s.version = i.catalog_version
        WHERE i.id > (SELECT last_invoice FROM earlier_rules) AND i.series IS NOT NULL
          AND i.status <> 'void' AND NOT EXISTS (SELECT FROM invoices r WHERE r.replaces = i.id)
          AND NOT EXISTS (SELECT FROM activity WHERE action = 'entered after a restore'
                          AND subject = 'invoice:' || i.number))
"""
_ABOUT = "i.number AS subject, i.customer, i.subscription, i.currency"
# A correction takes the tax of what it corrects, so only new charges are judged.
_CHARGES = """
    documents i JOIN invoice_lines l
        ON l.invoice = i.id
    AND l.type IN ('seats', 'base_fee', 'addon', 'usage', 'early_usage', 'late_usage',
                   'shortfall', 'charge',
                   'prepaid_purchase')
    AND NOT EXISTS (SELECT FROM line_corrections c
                    WHERE (c.invoice, c.position) = (l.invoice, l.position))
"""
_NEVER_HAD_OWN_TAX = """
    NOT EXISTS (
        SELECT FROM (SELECT id AS customer, tax_category, tax_percent FROM customers
                     UNION ALL
                     SELECT customer, tax_category, tax_percent FROM earlier_tax_settings) own
        WHERE own.customer = i.customer AND num_nonnulls(own.tax_category, own.tax_percent) > 0)
"""


def seller_zones(book: PriceBook) -> str:
    """Builds the `zones` parameter: the seller's time zone by catalog version, as JSON."""
    return json.dumps({n: zone_of(each.catalog.seller) for n, each in book.versions.items()})


def _reissue(row: Violation) -> str:
    return f"Mend the customer or the catalog, then: {command('invoices reissue', row.subject)}"


_ISSUE_DATE = Check(
    "issue_date",
    f"""
    {_DOCUMENTS}
    SELECT {_ABOUT}, NULL::numeric AS amount, issue_date, day, zone
    FROM documents i, LATERAL (SELECT (issued_at AT TIME ZONE zone)::date AS day) d
    WHERE issue_date <> day
    """,
    "{subject} is dated {issue_date}, but was issued on {day} in {zone}.",
)

_HOME_TAX_ABROAD = Check(
    "home_tax_abroad",
    f"""
    {_DOCUMENTS}
    SELECT DISTINCT {_ABOUT}, i.tax AS amount, i.buyer ->> 'country' AS country
    FROM {_CHARGES}
    WHERE l.tax_percent > 0 AND i.buyer ->> 'country' <> i.seller ->> 'country'
      AND NOT ARRAY[i.buyer ->> 'country', i.seller ->> 'country'] <@ '{{FR,MC}}'
      AND NOT ARRAY[i.buyer ->> 'country', i.seller ->> 'country'] <@ '{{GB,IM}}'
      AND {_NEVER_HAD_OWN_TAX}
    """,
    "{subject} charges the seller's home rate to a customer in {country}.",
    _reissue,
)

_UNTAXED_WITHOUT_GROUNDS = Check(
    "untaxed_without_grounds",
    f"""
    {_DOCUMENTS}
    SELECT DISTINCT {_ABOUT}, NULL::numeric AS amount FROM {_CHARGES}
    WHERE CASE l.tax_category
        WHEN 'standard' THEN l.tax_percent = 0
        WHEN 'exempt' THEN l.tax_exemption_reason IS NULL
        WHEN 'reverse_charge' THEN i.buyer ->> 'vat_id' IS NULL OR i.seller ->> 'vat_id' IS NULL END
    """,
    "{subject} charges no tax on a line, but lacks the reason or the VAT id that this needs.",
    _reissue,
)

# Judged where the catalog changed since the period's last day began, the one before had been
# invoiced under, and no rate was dated for that day.
_RATE_OF_A_LATER_DAY = Check(
    "later_tax_rate",
    f"""
    {_DOCUMENTS},
    late AS MATERIALIZED (
        SELECT {_ABOUT}, i.catalog_version, i.zone, l.tax_percent,
               ((l.period_end - interval '1 microsecond') AT TIME ZONE
                (SELECT timezone FROM subscriptions WHERE id = l.subscription))::date AS day
        FROM {_CHARGES}
        WHERE l.tax_category = 'standard' AND l.period_end <= i.issued_at
          AND l.period_end < i.effective_from + interval '3 days' AND {_NEVER_HAD_OWN_TAX})
    SELECT DISTINCT subject, customer, subscription, currency, NULL::numeric AS amount, day,
           tax_percent, then_set.seller ->> 'tax_percent' AS then_percent
    FROM late, LATERAL (
        SELECT version, seller FROM sellers
        WHERE (effective_from AT TIME ZONE zone)::date < day AND version <= catalog_version
        ORDER BY version DESC LIMIT 1) then_set
    WHERE then_set.seller ->> 'tax_category' = 'standard'
      AND (then_set.seller ->> 'tax_percent')::numeric <> tax_percent
      AND then_set.version IN (SELECT catalog_version FROM invoices WHERE series IS NOT NULL)
      AND NOT EXISTS (
          SELECT FROM sellers c, jsonb_object_keys(c.seller -> 'tax_percent_from') dated
          WHERE c.version >= then_set.version AND dated::date <= day)
    """,
    "{subject} taxes the period to {day} at {tax_percent}%, but the rate was then {then_percent}%.",
    _reissue,
)

_MAILED_INCOMPLETE = Check(
    "mailed_incomplete",
    f"""
    {_DOCUMENTS}
    SELECT {_ABOUT}, NULL::numeric AS amount FROM documents i
    WHERE NOT i.buyer ?& '{{street,city,country}}'
      AND i.id IN (SELECT invoice FROM mails WHERE state = 'sent')
    """,
    "{subject} was mailed without its customer's full address.",
    _reissue,
)

TAX_CHECKS = (
    _ISSUE_DATE,
    _HOME_TAX_ABROAD,
    _UNTAXED_WITHOUT_GROUNDS,
    _RATE_OF_A_LATER_DAY,
    _MAILED_INCOMPLETE,
)
