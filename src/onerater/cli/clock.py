"""`onerater clock confirm`."""

from onerater.cli.frame import AsJson, command, open_engine
from onerater.cli.output import print_json, say
from onerater.pauses.leaps import confirm_clock, to_the_second


@command("clock confirm")
def confirm(as_json: AsJson = False) -> None:
    """Say that the database's clock is right, so that billing goes on after a leap."""
    engine = open_engine()
    was_paused, now = confirm_clock(engine), to_the_second(engine.now())
    if as_json:
        print_json({"was_paused": was_paused, "now": now})
    else:
        say(f"It is {now}. {'Billing and mail go on.' if was_paused else 'Nothing was paused.'}")
