"""django-silver's billing run, in process: a plan fee and three metered lines, issued and numbered.

It has no seats, and its usage is already summed to one row a meter. No tax, PDF or mail.
"""

import sys
import time
from datetime import date
from decimal import Decimal
from statistics import median

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection
from psycopg2.extensions import parse_dsn

SUBSCRIPTIONS = 500
YEAR = date.today().year - 1  # noqa: DTZ011 - Silver works in naive dates
MONTHS = [date(YEAR, month, 1) for month in range(1, 5)]
DAY = date.resolution
ADDRESS = {"address_1": "2 Example Road", "city": "Bonn", "country": "US"}


def set_up(url):
    options = parse_dsn(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(
        SECRET_KEY="benchmark",
        USE_TZ=True,
        TIME_ZONE="UTC",
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth", "silver"],
        DATABASES={"default": {**database, "OPTIONS": options}},
        TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": 1}],
        PAYMENT_PROCESSORS={},
        SILVER_AUTOMATICALLY_CREATE_TRANSACTIONS=False,
    )
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)


def subscribe(models):
    def create(model, **fields):
        return getattr(models, model).objects.create(**fields)

    numbering = {"invoice_series": "INV", "invoice_starting_number": 1}
    provider = create(
        "Provider",
        name="Us",
        flow="invoice",
        default_document_state="issued",
        **numbering,
        **ADDRESS,
    )
    fee = {"interval": "month", "interval_count": 1, "amount": 50, "currency": "USD"}
    code = create("ProductCode", value="seats")
    plan = create(
        "Plan", name="Team", provider=provider, product_code=code, prebill_plan=True, **fee
    )
    price = {"unit": "unit", "price_per_unit": Decimal("0.10"), "included_units": 0}
    plan.metered_features.set(
        create("MeteredFeature", name=name, product_code=create("ProductCode", value=name), **price)
        for name in ("envelopes", "mailboxes", "gigabytes")
    )
    for number in range(SUBSCRIPTIONS):
        customer = create("Customer", first_name="C", last_name=number, currency="USD", **ADDRESS)
        subscription = create(
            "Subscription", plan=plan, customer=customer, start_date=MONTHS[0], state="active"
        )
        subscription.billing_logs.create(
            billing_date=MONTHS[0],
            plan_billed_up_to=MONTHS[1] - DAY,
            metered_features_billed_up_to=MONTHS[0] - DAY,
            total=50,
        )


def main():
    set_up(sys.argv[1])
    from silver import models
    from silver.documents_generator import DocumentsGenerator

    subscribe(models)
    rates, log, cursor = [], models.MeteredFeatureUnitsLog, connection.cursor()
    for index, start in enumerate(MONTHS[:-1]):
        end = MONTHS[index + 1]
        used = {"consumed_units": 10, "start_date": start, "end_date": end - DAY}
        log.objects.bulk_create(
            log(subscription=subscription, metered_feature=meter, **used)
            for meter in models.MeteredFeature.objects.all()
            for subscription in models.Subscription.objects.all()
        )
        cursor.execute("ANALYZE")
        started_at = time.perf_counter()
        DocumentsGenerator().generate(billing_date=end)
        rates.append(SUBSCRIPTIONS / (time.perf_counter() - started_at))
    totals = [invoice.total for invoice in models.Invoice.objects.filter(state="issued")]
    assert totals == [53] * SUBSCRIPTIONS * len(rates)
    print(median(rates))


if __name__ == "__main__":
    main()
