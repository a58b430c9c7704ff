from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import pytest
from dateutil.relativedelta import relativedelta
from hypothesis import given, settings
from hypothesis import strategies as st

from onerater.errors import InvalidInputError
from onerater.rating.periods import add_days, check_zone, format_time, parse_time, period_at

ZONES = sorted(available_timezones() - {"localtime"})
INSTANTS = st.integers(0, 2**32).map(lambda seconds: datetime.fromtimestamp(seconds, UTC))


@pytest.mark.parametrize(
    ("anchor", "zone", "ends"),
    [
        ("2026-01-31", "UTC", ["2026-02-28", "2026-03-31", "2026-04-30"]),
        ("2026-03-01", "Europe/Berlin", ["2026-03-31 22:00Z", "2026-04-30 22:00Z"]),
        # 02:30 does not exist on 29 March, and happens twice on 25 October.
        ("2026-01-29 02:30", "Europe/Berlin", ["2026-02-28 01:30Z", "2026-03-29 01:30Z"]),
        ("2026-09-25 02:30", "Europe/Berlin", ["2026-10-25 00:30Z", "2026-11-25 01:30Z"]),
        ("2026-10-25 02:30+01:00", "Europe/Berlin", ["2026-11-25 01:30Z"]),
    ],
)
def test_months_are_counted_from_the_anchor_in_wall_time(anchor, zone, ends):
    start = anchor = parse_time(anchor, zone)
    for end in map(parse_time, ends):
        assert period_at(anchor, 1, zone, start) == (start, end)
        start = end


@settings(max_examples=500)
@given(INSTANTS, st.sampled_from([1, 3, 12]), st.sampled_from(ZONES), INSTANTS)
def test_periods_tile_for_any_anchor_and_zone(anchor, months, zone, instant):
    def at(time):
        return period_at(anchor, months, zone, time)

    period = at(instant)
    assert period.start <= instant < period.end
    assert at(period.start) == at(period.end - timedelta.resolution) == period
    assert at(period.end).start == period.end
    assert at(period.start - timedelta.resolution).end == period.start
    assert 27 * months <= (period.end - period.start).days <= 32 * months
    following = anchor.astimezone(ZoneInfo(zone)) + relativedelta(months=months)
    assert at(anchor) == (anchor, following.astimezone(UTC))


def test_a_trial_ends_at_the_same_wall_time():
    zone = "America/Los_Angeles"
    end = add_days(parse_time("2026-03-01T23:30", zone), 30, zone)
    assert format_time(end) == "2026-04-01T06:30:00Z"


def test_adding_no_days_keeps_the_second_of_two_equal_wall_times():
    instant = parse_time("2026-10-25T01:30Z")
    assert add_days(instant, 0, "Europe/Berlin") == instant


def test_the_end_of_the_calendar_is_an_input_error():
    last = parse_time("9999-12-31")
    with pytest.raises(InvalidInputError):
        period_at(last, 1, "UTC", last)
    with pytest.raises(InvalidInputError):
        add_days(last, 1, "UTC")


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("2026-04-03", "2026-04-02T22:00:00Z"),
        (" 2026-04-03 10:00 ", "2026-04-03T08:00:00Z"),
        ("2026-04-03t10:00:00z", "2026-04-03T10:00:00Z"),
        ("2026-04-03 10:00:00 UTC", "2026-04-03T10:00:00Z"),
        ("2026-04-03 10:00:00 -0530", "2026-04-03T15:30:00Z"),
        ("2026-04-03T23:59:59.999999999Z", "2026-04-03T23:59:59.999999Z"),
    ],
)
def test_times_without_an_offset_are_in_the_given_zone(text, written):
    assert format_time(parse_time(text, "Europe/Berlin")) == written


@pytest.mark.parametrize(
    "text", ["", "03/04/2026", "2026-02-30", "1701010112000", "0001-01-01T00:00+05:00"]
)
def test_doubtful_times_are_refused(text):
    with pytest.raises(InvalidInputError, match="not a date"):
        parse_time(text)


def test_zones_are_iana_names_in_any_letter_case():
    assert check_zone(" europe/berlin") == "Europe/Berlin"
    for name in ("Berlin", "Europe", "../UTC", "localtime", ""):
        with pytest.raises(InvalidInputError, match="IANA"):
            check_zone(name)
