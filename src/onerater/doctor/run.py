"""Runs every check that can be run, whichever others fail."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from pydantic import BaseModel

from onerater.core.clock import Clock
from onerater.core.db.connect import database_url
from onerater.core.db.pool import PooledDatabase
from onerater.core.engine import Engine
from onerater.core.settings import Settings
from onerater.doctor.books import check_catalog
from onerater.doctor.checks import Check, ok, problem
from onerater.doctor.database import check_database
from onerater.doctor.stripe.account import check_stripe_account, check_stripe_key
from onerater.doctor.stripe.permissions import check_permissions
from onerater.doctor.work import check_work
from onerater.errors import OneraterError
from onerater.mail.smtp import check_smtp


class Diagnosis(BaseModel):
    passed: bool
    checks: list[Check]


def diagnose(settings: Settings, clock: Clock | None) -> Diagnosis:
    checks = list(_all_checks(settings, clock))
    return Diagnosis(passed=all(check.status != "failure" for check in checks), checks=checks)


def _all_checks(settings: Settings, clock: Clock | None) -> Iterator[Check]:
    database = list(_guarded("database", check_database(settings)))
    key = list(check_stripe_key(settings))
    yield from database
    yield from _guarded("smtp", _check_mail(settings))
    yield from key
    if not _is_ok("migrations", database):
        yield problem("the rest", "The other checks need an up-to-date schema.", fails=False)
        return
    # Engine.open would migrate.
    with closing(Engine.on(PooledDatabase(database_url(settings)), settings, clock)) as engine:
        if _is_ok("stripe key", key):
            yield from _guarded("stripe permissions", check_permissions(settings))
            yield from _guarded("stripe", check_stripe_account(engine))
        yield from check_catalog(engine)
        yield from check_work(engine)


def _check_mail(settings: Settings) -> Iterator[Check]:
    if settings.smtp_url:
        yield ok("smtp", f"{check_smtp(settings)}.")
    else:
        remedy = "To mail invoices, set ONERATER_SMTP_URL and ONERATER_MAIL_FROM."
        yield problem("smtp", "Not set up, so nothing is mailed.", remedy, fails=False)


def _guarded(name: str, checks: Iterable[Check]) -> Iterator[Check]:
    """Yields the checks, and an expected error as a problem. That already names its remedy."""
    try:
        yield from checks
    except OneraterError as error:
        yield problem(name, str(error))


def _is_ok(name: str, checks: list[Check]) -> bool:
    return any((check.name, check.status) == (name, "ok") for check in checks)
