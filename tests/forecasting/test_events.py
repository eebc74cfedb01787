"""Dated events, episodes and closed times."""

import holidays
import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter
from numpy.testing import assert_allclose

from skreservoir import EchoStateForecaster
from skreservoir._time import dates
from tests.forecasting.shop import ahead, fitted, noisy, usual, variants


def on(signal, *month_days):
    return signal.index.strftime("%m-%d").isin(month_days)


def assert_forecast(kind, signal, cutoff, X=None, rtol=0.15, **settings):
    later = ahead(signal, cutoff)
    model = fitted(kind, signal, cutoff, X, **settings)
    assert_allclose(
        model.predict(later.index if X is None else X.loc[later.index]), later, rtol=rtol
    )
    return model


def test_rules_give_the_days_that_pandas_gives():
    days = pd.date_range("2019-01-01", "2026-12-31")
    codes = dates.rule_codes(days.to_numpy().astype("M8[D]").astype(np.int64))
    offsets = pd.offsets
    expected = {
        (dates.EASTER, dates.EASTER_CODE): offsets.Easter(),
        (dates.WORKING_DAY, 0): offsets.BMonthBegin(),
        (dates.WORKING_DAY, 1): offsets.BMonthEnd(),
        (dates.MONTH_END, 0): offsets.MonthEnd(),
        (dates.MONTH_WEEKDAY, 7 + 5): offsets.WeekOfMonth(week=1, weekday=5),
        (dates.LAST_MONTH_WEEKDAY, 4): offsets.LastWeekOfMonth(weekday=4),
    }
    for (family, code), offset in expected.items():
        assert list(codes[family] == code) == [offset.is_on_offset(day) for day in days]
    thursdays = [offsets.WeekOfMonth(week=3, weekday=3).is_on_offset(day) for day in days]
    assert list(codes[dates.THANKSGIVING] == dates.THANKSGIVING_CODE) == list(
        thursdays & (days.month == 11)
    )


@pytest.mark.parametrize(("start", "year"), [("2021", 2023), ("2022", 2024), ("2020", 2024)])
def test_fixed_dates_land_on_their_day(kind, start, year):
    signal = usual(start, f"{year}-12-31")
    signal[on(signal, "01-06", "03-08", "05-01", "08-15", "10-03", "11-01", "11-11")] *= 0.4
    signal[on(signal, "12-24")] *= 2.5
    signal[on(signal, "12-25")] *= 0.1
    assert_forecast(kind, signal, f"{year}-09-20")


def test_the_day_after_thanksgiving_follows_its_rule(kind):
    signal = usual("2020", "2024-12-10")
    signal[
        (signal.index.month == 11)
        & (signal.index.day_of_week == 4)
        & signal.index.day.isin(range(23, 30))
    ] *= 6
    assert_forecast(kind, signal, "2024-11-10")


def test_days_that_follow_easter_move_with_it(kind):
    signal = usual("2020", "2024-06-15")
    for distance, factor in {-2: 0.3, -1: 1.8, 1: 0.3, 39: 0.5, 50: 0.4}.items():
        signal[pd.DatetimeIndex(map(easter, range(2020, 2025))) + pd.Timedelta(days=distance)] *= (
            factor
        )
    assert_forecast(kind, signal, "2024-03-15")


@variants(
    "offset",
    [pd.offsets.MonthBegin(), pd.offsets.BMonthEnd(), pd.offsets.WeekOfMonth(week=0, weekday=5)],
)
def test_a_day_of_each_month_is_found(kind, offset):
    signal = usual("2023", "2024-09-10")
    signal[pd.date_range("2023", "2024-09-10", freq=offset)] *= 2
    assert_forecast(kind, signal, "2024-03-10")


@pytest.mark.parametrize(("freq", "first_day"), [("W-MON", 0), ("W-SUN", -6)])
@variants("year", [2020, 2021, 2022, 2023])
def test_christmas_week_keeps_its_place_across_long_years(kind, freq, first_day, year):
    weeks = pd.date_range(f"{year - 4}-01-10", f"{year + 1}-01-31", freq=freq)
    starts = weeks + pd.Timedelta(days=first_day)
    signal = pd.Series(
        np.where((starts.month == 12) & starts.day.isin(range(19, 26)), 2500.0, 1000), weeks
    )
    assert_forecast(kind, signal, f"{year}-11-15")


@pytest.mark.parametrize("settings", [{}, {"holidays": "US"}], ids=["flag", "names"])
def test_each_holiday_gets_its_own_effect(kind, settings):
    signal = usual("2021", "2024-12-31")
    known = holidays.US(observed=False)
    names = signal.index.map(lambda day: known.get(day, ""))
    is_shut = names.str.contains("Christmas|Thanksgiving|New Year")
    signal *= np.select([is_shut, names != ""], [0, 1.2], 1)
    X = None if settings else pd.DataFrame({"is_holiday": names != ""}, signal.index)
    assert_forecast(kind, signal, "2024-08-20", X, **settings)


def test_each_series_has_the_holidays_of_its_region(kind):
    signals = {}
    for code in ("DE-BY", "DE-HH", "FR"):
        signal = usual("2022", "2024-11-20")
        known = holidays.country_holidays(*code.split("-"), years=range(2022, 2025))
        signals[code] = signal.mask(signal.index.isin(pd.DatetimeIndex(known)), 30)
    table = pd.concat(signals, names=["region"]).rename("usual").reset_index()
    past = table[table["date"] < "2024-10-01"]
    model = kind(series_columns="shop", holidays="region")
    model.fit(
        past[["region", "date"]].assign(shop=past["region"].str.lower()), noisy(past["usual"])
    )
    assert_allclose(model.forecast(51), table["usual"].drop(past.index), rtol=0.2)


def test_a_holiday_of_hourly_data_is_like_a_sunday(kind):
    hours = pd.date_range("2023", "2024-05-10", freq="h")
    known = pd.DatetimeIndex(holidays.country_holidays("DE", years=[2023, 2024]))
    is_working = (
        (hours.day_of_week < 5) & ~hours.normalize().isin(known) & hours.hour.isin(range(8, 18))
    )
    assert_forecast(
        kind, pd.Series(50.0 + 100 * is_working, hours), "2024-04-29 23:00", holidays="DE", rtol=0.2
    )


@pytest.mark.parametrize(("code", "freq"), [("XX", "D"), ("DE-XX", "D"), ("DE", "MS")])
def test_holidays_that_cannot_act_are_refused(make, code, freq):
    y = pd.Series(np.arange(40.0) % 3, pd.date_range("2020", periods=40, freq=freq))
    with pytest.raises(ValueError, match="holidays"):
        make(holidays=code).fit(y.index, y)


@pytest.mark.parametrize("factor", [0, 3])
@variants("year", [2021, 2023])
def test_an_episode_of_one_year_in_three_does_not_return(kind, factor, year):
    signal = usual("2021", "2024-07-15")
    signal[f"{year}-06-01" : f"{year}-06-28"] *= factor
    assert_forecast(kind, signal, "2024-05-20", rtol=0.1)


@pytest.mark.parametrize("cutoff", ["2021-02-01", "2022-02-01"])
def test_the_dip_of_2020_does_not_return(kind, cutoff):
    months = pd.date_range("2015", pd.Timestamp(cutoff) + pd.DateOffset(years=1), freq="MS")
    signal = pd.Series(1000 + 200 * np.sin(months.month * np.pi / 6), months)
    signal["2020-03":"2020-07"] *= [0.7, 0.2, 0.3, 0.6, 0.8]
    assert_forecast(kind, signal, cutoff, rtol=0.1)


@variants("factor", [0, 3])
def test_an_episode_of_the_only_year_may_or_may_not_return(kind, factor):
    signal, means = usual("2022", "2024-07-15"), []
    signal["2023-06-01":"2023-06-28"] *= factor
    june = signal["2024-06-03":"2024-06-25"]
    for n_rows in (540, 548, 600, 700):
        model = fitted(
            kind,
            signal[signal.index > pd.Timestamp("2024-05-25") - pd.Timedelta(days=n_rows)],
            "2024-05-25",
        )
        low, high = model.predict_quantiles(june.index, (0.05, 0.95)).T
        assert (low <= min(factor, 1) * june).all()
        assert (high >= max(factor, 1) * june).all()
        means.append(model.predict(june.index).mean())
    assert means[0] == pytest.approx(means[1], rel=0.05)


def test_a_peak_that_was_seen_once_widens_the_band(kind):
    signal = usual("2023", "2024-11-30")
    signal["2023-11-24":"2023-11-26"] *= 4
    day = pd.DatetimeIndex(["2024-11-24"])
    low, high = fitted(kind, signal, "2024-11-10").predict_quantiles(day, (0.05, 0.95))[0]
    assert low < signal[day[0]] < 4 * signal[day[0]] < 1.1 * high


def everything(model, horizon, X=None):
    parts = (
        model.forecast(horizon, X),
        model.forecast_quantiles(horizon, X, (0.01, 0.99)),
        model.sample(horizon, X, 200),
    )
    return pd.concat(parts, axis=1)


def test_sundays_and_nights_that_were_always_zero_stay_zero(make_quick):
    days = usual("2024", "2024-04-30")
    hours = pd.Series(20.0, pd.date_range("2024", periods=24 * 28, freq="h"))
    for signal, is_closed in [(days, lambda t: t.day_of_week == 6), (hours, lambda t: t.hour < 8)]:
        y = noisy(signal) * ~is_closed(signal.index)
        results = everything(make_quick().fit(y.index, y), 28)
        assert (results[is_closed(results.index)] == 0).all(axis=None)
        assert (results[~is_closed(results.index)] > 10).all(axis=None)


def test_days_that_are_flagged_as_closed_are_zero(make_quick):
    signal = usual("2024", "2024-09-30")
    X = pd.DataFrame({"open": np.random.default_rng(0).random(len(signal)) > 0.07}, signal.index)
    model = make_quick().fit(X[:-28], (noisy(signal) * X["open"])[:-28])
    plan = X[-28:].assign(open=np.arange(28) % 5 > 0)
    results = everything(model, 28, plan)
    assert (results[~plan["open"]] == 0).all(axis=None)
    assert_allclose(results.iloc[:, 0], signal[-28:] * plan["open"], rtol=0.08)


def test_a_business_of_two_months_a_year_does_as_well_as_last_winter(kind):
    signal = usual("2018-12", "2024-01-31")
    signal *= 1 + np.exp(-(((signal.index.day_of_year + 15) % 365.25 - 12) ** 2) / 200)
    y = noisy(signal)[signal.index.month.isin([12, 1])]
    past, winter = y[:"2023-06"], y["2023-06":]
    forecast = kind().fit(past.index, past).predict(winter.index)
    last_winter = noisy(signal).shift(364)[winter.index]
    assert np.abs(forecast - winter).mean() < 1.05 * np.abs(last_winter - winter).mean()


def test_months_that_were_never_recorded_cause_no_jump(kind):
    signal = usual("2020", "2024-03-15")
    y = noisy(signal)[signal.index.month > 2][:"2023-12-20"]
    later = signal["2023-12-21":]
    assert_allclose(kind().fit(y.index, y).predict(later.index), later, rtol=0.08)


@variants("start", ["2019", "2020-12-01"])
def test_a_peak_keeps_its_size_on_a_weekend(kind, start):
    signal = usual(start, "2022-12-31")
    signal[on(signal, "12-24")] *= 2.5
    signal[on(signal, "12-25")] *= 0.1
    assert_forecast(kind, signal[:"2022-12-24"], "2022-12-10")


@variants("cutoff", ["2018-11-25", "2018-12-23"])
def test_a_ramp_up_to_christmas_ends_with_it(kind, cutoff):
    signal = usual("2014-12-01", "2019-01-12")
    days = signal.index
    signal *= 1 + np.where((days.month == 12) & (days.day <= 24), days.day / 16, 0)
    assert_forecast(kind, signal, cutoff)


@pytest.mark.parametrize("cutoff", ["2020-12", "2021-12"])
def test_a_dip_of_half_a_year_does_not_return(kind, cutoff):
    months = pd.date_range("2016", "2022-12", freq="MS")
    signal = pd.Series(100 + 20 * np.sin(months.month * np.pi / 6), months)
    signal["2020-03":"2020-08"] *= 0.3
    y = noisy(signal, noise=0.03)[:cutoff]
    forecast = kind().fit(y.index, y).forecast(12)
    assert_allclose(forecast, signal[forecast.index], rtol=0.1)


def test_a_series_that_an_update_brings_from_another_region_has_its_holidays():
    def table(region):
        signal = usual("2021", "2023-11-30")
        signal[[day in holidays.country_holidays(region) for day in signal.index]] *= 0.3
        return noisy(signal).reset_index(name="y").assign(shop=region.lower(), region=region)

    old, new = pd.concat([table("FR"), table("DE")], ignore_index=True), table("US")
    old, new, thanksgiving = old[old["date"] < "2023-11-10"], new[:-21], new[-8:-7]
    model = EchoStateForecaster(series_columns="shop", time_column="date", holidays="region")
    model.fit(old.drop(columns="y"), old["y"]).update(new.drop(columns="y"), new["y"])
    assert_allclose(model.predict(thanksgiving.drop(columns="y")), 36, rtol=0.2)
