"""pandas' own date ranges are the oracle: a calendar must continue them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skreservoir._time.axis import Axis
from skreservoir._time.timeline import Timeline


def timeline_of(index):
    return Timeline.infer(Axis.of(index))


def steps_of(timeline, index):
    axis = Axis.of(index)
    return timeline.steps(axis, timeline.series_of(axis))


def continuation(index, n):
    timeline = timeline_of(index)
    assert timeline.calendar.regular
    return timeline.index(np.zeros(n, int), steps_of(timeline, index)[-1] + np.arange(1, n + 1))


def assert_same_times(actual, expected):
    assert (actual.dtype, actual.name) == (expected.dtype, expected.name)
    assert actual.tolist() == expected.tolist()


def hours(first, last, days="1111100", periods=1200, tz=None):
    index = pd.date_range("2024-03-04", periods=periods, freq="h", tz=tz)
    is_open = np.array([day == "1" for day in days])[index.day_of_week]
    return index[is_open & (index.hour >= first) & (index.hour <= last)]


FREQUENCIES = [
    *("MS", "ME", "QS", "QE", "QS-FEB", "YS", "YE-JUN", "BMS", "BME", "BQE", "2MS"),
    *(
        "SMS",
        "SME",
        "WOM-2TUE",
        pd.offsets.LastWeekOfMonth(weekday=4),
        "W-MON",
        "2W-SUN",
        "4W",
        "B",
        "bh",
    ),
    *("D", "3D", "h", "5h", "15min", "s", "250ms"),
]


@pytest.mark.parametrize("freq", FREQUENCIES, ids=str)
@settings(max_examples=8)
@given(day=st.integers(0, 3000), n=st.integers(45, 90), unit=st.sampled_from(["ms", "us", "ns"]))
def test_a_date_range_continues_without_its_freq(freq, day, n, unit):
    start = pd.Timestamp("2001-01-01") + pd.Timedelta(days=day)
    full = pd.DatetimeIndex(pd.date_range(start, periods=n + 20, freq=freq, unit=unit), freq=None)
    assert_same_times(continuation(full[:n], 20), full[n:])


@pytest.mark.parametrize("freq", ["MS", "ME", "QE", "W-MON", "B", "D", "h"])
@given(seed=st.integers(0, 1000))
def test_absent_times_keep_their_steps(freq, seed):
    full = pd.date_range("2001-01-01", periods=150, freq=freq)
    kept = np.random.default_rng(seed).random(150) > 0.25
    kept[0] = True
    assert steps_of(timeline_of(full[kept]), full[kept]).tolist() == np.flatnonzero(kept).tolist()


def short_saturdays():
    index = hours(9, 17, "1111110")
    return index[(index.day_of_week < 5) | (index.hour < 13)]


@pytest.mark.parametrize(
    "full",
    [
        pd.date_range("2020-01-01", periods=40, freq="MS") + pd.Timedelta(days=14),
        pd.DatetimeIndex([pd.Timestamp("2020-01-30") + pd.DateOffset(months=i) for i in range(40)]),
        pd.period_range("2020-01-01", periods=40, freq="15min"),
        pd.period_range("2020-01", periods=40, freq="M"),
        pd.period_range("2020Q1", periods=40, freq="Q-MAR"),
        pd.period_range("2020-01-01", periods=40, freq="W"),
        pd.period_range("1950", periods=40, freq="Y"),
        pd.timedelta_range("3D", periods=40, freq="90s"),
        pd.Index(np.arange(1980, 2060, 2), name="year"),
        pd.Index(1_700_000_000_000_000_000 + 10**9 * np.arange(40), name="epoch"),
        pd.bdate_range("2024-01-03", periods=60, freq="C", weekmask="Mon Tue Wed Thu Fri Sat"),
        pd.bdate_range("2024-01-03", periods=60, freq="C", weekmask="Sun Mon Tue Wed Thu"),
        pd.bdate_range("2024-01-03", periods=60, freq="C", weekmask="Mon Thu"),
        pd.bdate_range("2024-01-03", periods=60).delete([7, 8, 23]),
        pd.bdate_range("2024-01-01", periods=24).delete(3),
        hours(9, 17),
        hours(8, 20, "1111111"),
        hours(9, 17, tz="Europe/Berlin"),
        short_saturdays(),
        pd.date_range("2024-03-20", periods=56, freq="6h").tz_localize("Europe/Berlin"),
        pd.date_range("2024-02-20", periods=50, freq="D", tz="Europe/Berlin"),
        pd.date_range("2024-03-20", periods=228, freq="D", tz="Europe/Berlin"),
        pd.date_range("2024-03-29", periods=60, freq="h", tz="Europe/Berlin"),
        pd.date_range("2024-10-25", periods=60, freq="h", tz="Europe/Berlin"),
        pd.date_range("2024-10-26", periods=80, freq="h", tz="Europe/Berlin"),
        pd.date_range("2024-03-01", periods=60, freq="D", tz="UTC").tz_convert("Europe/Berlin"),
        pd.date_range("2020-01-01", periods=40, freq="MS", tz="America/New_York"),
        pd.date_range("2018-10-01", periods=60).tz_localize(
            "America/Sao_Paulo", nonexistent="shift_forward"
        ),
    ],
    ids=lambda index: f"{index.dtype}-{len(index)}",
)
def test_anchor_zone_and_working_pattern_continue(full):
    assert_same_times(continuation(full[:-14], 14), full[-14:])


def test_rounded_floats_are_regular():
    full = 1990 + np.arange(80) / 12
    np.testing.assert_allclose(continuation(pd.Index(full[:60].round(4)), 20), full[60:], atol=1e-3)


@given(seed=st.integers(0, 1000), n=st.sampled_from([30, 60, 100]))
def test_chance_gaps_close_no_hours(seed, n):
    index = pd.date_range("2024-01-01", periods=n, freq="h")
    assert timeline_of(index[np.random.default_rng(seed).random(n) > 0.25]).calendar.pattern is None


def test_one_absent_sunday_does_not_close_sundays():
    full = pd.date_range("2024-01-01", periods=40)
    assert_same_times(continuation(full[:25].delete(6), 15), full[25:])


@given(seed=st.integers(0, 1000), n=st.integers(8, 200), days=st.sampled_from([1, 30, 3000]))
def test_random_times_are_irregular(seed, n, days):
    seconds = np.unique(np.random.default_rng(seed).integers(0, days * 86400, n))
    assert not timeline_of(pd.to_datetime(seconds, unit="s")).calendar.regular


def test_series_of_a_panel_keep_their_own_weekday():
    mondays = pd.date_range("2024-01-01", periods=9, freq="W-MON")
    fridays = pd.date_range("2024-01-01", periods=9, freq="W-FRI")
    index = pd.MultiIndex.from_arrays([["a"] * 8 + ["b"] * 8, mondays[:8].append(fridays[:8])])
    timeline = timeline_of(index)
    following = timeline.index(np.array([0, 1]), steps_of(timeline, index)[[7, 15]] + 1)
    assert following.tolist() == [("a", mondays[8]), ("b", fridays[8])]


def test_wall_time_keeps_the_hour_across_a_clock_change():
    index = pd.date_range("2024-10-25", periods=100, freq="h", tz="Europe/Berlin")
    timeline = timeline_of(index)
    hour = timeline.calendar.wall_time(steps_of(timeline, index)) % 24
    assert hour.tolist() == index.hour.tolist()


def test_month_position_matches_pandas():
    index = pd.bdate_range("2023-12-20", periods=100)
    timeline = timeline_of(index)
    day, n_days = timeline.calendar.month_position(np.tile(steps_of(timeline, index), 3))
    assert day.tolist() == index.day.tolist() * 3
    assert n_days.tolist() == index.days_in_month.tolist() * 3


def test_times_past_the_range_of_the_unit_are_refused():
    with pytest.raises(ValueError, match="as_unit"):
        continuation(pd.date_range("2000", periods=20, freq="YS", unit="ns"), 1000)


def retail_periods(weeks, year_end, starts):
    ends = pd.date_range("2015-01-01", periods=12, freq=year_end)
    offsets = pd.to_timedelta(7 * np.cumsum([0, *4 * weeks])[:-1] + starts, unit="D")
    return pd.DatetimeIndex([end + offset for end in ends for offset in offsets])


NEAREST_SATURDAY = pd.offsets.FY5253(weekday=5, startingMonth=1, variation="nearest")
LAST_SUNDAY = pd.offsets.FY5253(weekday=6, startingMonth=9, variation="last")
OWN_CONTINUATIONS = {
    "UTC weeks": pd.date_range("2023", periods=90, freq="W-MON", tz="UTC").tz_convert(
        "Europe/Berlin"
    ),
    # Without the freq, which pandas 2 would keep through the conversion and apply to local time.
    "UTC weeks of one winter": pd.DatetimeIndex(
        pd.date_range("2023-11", periods=34, freq="W-MON", tz="UTC"), freq=None
    ).tz_convert("Europe/Berlin"),
    "2B": pd.date_range("2024-01-03", periods=50, freq="2B"),
    "3B without freq": pd.DatetimeIndex(
        pd.date_range("2024-01-03", periods=50, freq="3B"), freq=None
    ),
    "24h": pd.date_range("2024-02-01", periods=64, freq="24h", tz="Europe/Berlin"),
    "custom month ends": pd.date_range(
        "2020", periods=50, freq=pd.offsets.CBMonthEnd(holidays=["2021-05-31", "2023-10-31"])
    ),
    "4-4-5 of 52 weeks": pd.Timestamp("2020-02-01")
    + pd.to_timedelta(7 * np.cumsum(14 * [4, 5, 4]), unit="D"),
    "4-4-5 ends": retail_periods((4, 4, 5), NEAREST_SATURDAY, starts=0),
    "4-5-4 starts": retail_periods((4, 5, 4), LAST_SUNDAY, starts=1),
    "fiscal quarters": pd.date_range(
        "2019", periods=26, freq=pd.offsets.FY5253Quarter(weekday=5, qtr_with_extra_week=4)
    ),
}


@pytest.mark.parametrize("name", OWN_CONTINUATIONS)
def test_an_index_gets_its_own_continuation(name):
    full = OWN_CONTINUATIONS[name]
    assert_same_times(continuation(full[:-14], 14), full[-14:])


@pytest.mark.parametrize(
    "zone", ["UTC", "+05:30", "-03:00", "dateutil/Europe/Berlin", "Asia/Tokyo"]
)
def test_a_zone_is_kept_by_name(zone):
    full = pd.date_range("2024-03-01", periods=50, tz=zone)
    assert isinstance(timeline_of(full).calendar.clock.zone, str)
    assert_same_times(continuation(full[:20], 30), full[20:])


def test_one_late_evening_does_not_lengthen_the_day():
    full = hours(9, 17)
    late = full[:-14].union(pd.DatetimeIndex(["2024-03-12 18:00"]))
    assert_same_times(continuation(late, 14), full[-14:])
