"""When a closure ends, when it returns, and which zeros are none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.forecasting.series import weekly, weekly_signal


@pytest.mark.parametrize("n_closed", [3, 14, 60])
@pytest.mark.parametrize("share_closed_before", [0, 0.04])
def test_a_flagged_closure_ends_with_its_flag(make_quick, n_closed, share_closed_before):
    y = weekly(228)
    is_open = np.random.default_rng(0).random(228) >= share_closed_before
    is_open[200 - n_closed : 203], is_open[203:] = False, True
    X = pd.DataFrame({"open": is_open}, y.index)
    forecast = make_quick().fit(X[:200], (y * is_open)[:200]).predict(X[200:])
    assert_allclose(forecast, (y * is_open)[200:], rtol=0.1)


@pytest.mark.parametrize(
    ("first", "last", "start", "origin"),
    [
        ("08-01", "08-21", "2017-01-01", "2020-07-25"),
        ("08-01", "08-21", "2018-01-01", "2021-07-25"),
        ("08-01", "08-21", "2018-01-01", "2021-08-17"),
        ("08-01", "08-21", "2020-01-01", "2021-08-10"),
        ("12-24", "01-01", "2018-02-01", "2021-12-27"),
        ("02-20", "03-05", "2021-01-01", "2024-02-15"),
    ],
)
def test_a_yearly_closure_keeps_its_dates(make_quick, first, last, start, origin):
    y = weekly((pd.Timestamp(origin) - pd.Timestamp(start)).days + 36, start=start)
    dates = y.index.strftime("%m-%d")
    since, until = dates >= first, dates <= last
    y *= ~(since & until if first < last else since | until)
    assert_allclose(make_quick().fit(None, y[:origin]).forecast(35), y[-35:], rtol=0.1)


def test_a_closure_without_a_cause_fades(make_quick):
    y = weekly(300)
    y.iloc[-14:] = 0
    forecast = make_quick().fit(None, y).forecast(120)
    assert_array_equal(forecast[:28], 0)
    assert_allclose(forecast[-28:], weekly_signal(forecast.index[-28:]), rtol=0.15)


def test_a_series_that_has_been_zero_for_over_a_year_stays_zero(make_quick):
    y = weekly(700)
    y.iloc[200:] = 0
    assert_array_equal(make_quick().fit(None, y).forecast_quantiles(28), 0)


def test_a_closed_weekend_at_the_end_casts_no_doubt_on_monday(make_quick):
    y = weekly(210)
    y *= y.index.day_of_week < 5
    assert make_quick().fit(None, y).forecast_quantiles(5).to_numpy().min() > 80


@pytest.mark.parametrize("rows", [[-1], [-3], [-2, -1]])
def test_a_stray_zero_in_a_long_history_closes_no_weekday(make_quick, rows):
    y = weekly(2040)
    y.iloc[rows] = 0
    assert make_quick().fit(None, y).forecast(14).min() > 80


def test_returns_leave_closures_as_they_are(make_quick):
    y = weekly(300)
    y *= y.index.day_of_week < 6
    y.iloc[[30, 31, 100]] = -3
    quantiles = make_quick().fit(None, y).forecast_quantiles(14)
    assert_array_equal(quantiles[quantiles.index.day_of_week == 6], 0)
    y.iloc[-14:] = 0
    assert_array_equal(make_quick().fit(None, y).forecast(14), 0)


def test_a_return_does_not_put_quantiles_below_a_possible_closure(make_quick):
    y = weekly(300, noise=40).clip(lower=1)
    y.iloc[9], y.iloc[-4:] = -3, 0
    quantiles = make_quick().fit(None, y).forecast_quantiles(14, quantiles=np.arange(1, 20) / 20)
    assert (np.diff(quantiles, axis=1) >= 0).all()


def test_a_series_that_passes_through_zero_is_never_closed(make_quick):
    y = weekly(300) - 80
    y.iloc[100:106], y.iloc[-8:] = -5, 0
    quantiles = make_quick().fit(None, y).forecast_quantiles(7)
    assert (quantiles != 0).all(axis=None)


def test_zeros_before_a_launch_close_no_weekday(make_quick):
    y = weekly(303)
    y.iloc[:300] = 0
    assert make_quick().fit(None, y).forecast(28).min() > 50


def test_zeros_among_small_counts_are_demand(make_quick):
    y = weekly(400)
    y[:] = np.random.default_rng(0).choice([0, 2, 3, 4], 400, p=[0.18, 0.22, 0.38, 0.22])
    assert make_quick().fit(None, y).forecast(28).mean() < 1.08 * y.mean()


def test_a_closed_sunday_does_not_bring_back_last_years_closure(make_quick):
    y = weekly(595)
    y *= y.index.day_of_week < 6
    y.iloc[225:260] = 0
    assert make_quick().fit(None, y).forecast(6).min() > 70
