"""`onerater migrate` and `onerater db`."""

from onerater.cli.frame import AsJson, command, current_settings
from onerater.cli.output import print_json, say
from onerater.core.db import embedded, programs
from onerater.core.db.connect import connect_to_books, database_url
from onerater.core.db.migrate import migrate
from onerater.core.settings import Settings
from onerater.errors import InvalidInputError


@command("migrate")
def run_migrations(as_json: AsJson = False) -> None:
    """Bring the database's schema up to date. A failure leaves it as it was."""
    applied = migrate(database_url(current_settings()))
    if as_json:
        print_json({"applied": applied})
    else:
        say("\n".join([*(f"Applied {name}" for name in applied), "The schema is up to date."]))


@command("db url")
def url(as_json: AsJson = False) -> None:
    """Start the embedded server and print its URL, for psql and pg_dump."""
    address = database_url(_embedded_settings())
    if as_json:
        print_json({"url": address})
    else:
        say(address)


@command("db stop")
def stop() -> None:
    """Stop the embedded server. Any command, or a running serve, starts it again."""
    was_running = embedded.stop(_embedded_settings().home)
    say("Stopped." if was_running else "It was not running.")


@command("db update")
def update() -> None:
    """Restart the embedded server on the latest release of its major version."""
    settings = _embedded_settings()
    connect_to_books(settings).close()
    if embedded.programs_age(settings.home) is None:
        say("Its programs are the system's, which your package manager updates.")
    else:
        programs.fetch_newest(embedded.major_version(settings.home))
    embedded.stop(settings.home)
    with connect_to_books(settings) as connection:
        say(f"Restarted on PostgreSQL {connection.info.parameter_status('server_version')}.")


def _embedded_settings() -> Settings:
    settings = current_settings()
    if settings.database_url:
        raise InvalidInputError("ONERATER_DATABASE_URL is set, so there is no embedded server.")
    return settings
