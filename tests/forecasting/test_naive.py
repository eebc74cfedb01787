"""The seasonal naive forecast equals the textbook's, on all that the other forecasters take."""

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.utils.estimator_checks import parametrize_with_checks

from skreservoir import EchoStateForecaster, SeasonalNaiveForecaster
from skreservoir.model_selection import backtest
from tests.forecasting.sales import sales

EXCUSED = {
    "check_estimators_nan_inf": "Regressors are not used, so a query may leave them unknown.",
}


@parametrize_with_checks([SeasonalNaiveForecaster()], expected_failed_checks=lambda _: EXCUSED)
def test_sklearn_checks(estimator, check):
    check(estimator)


def noise(index):
    return pd.Series(np.random.default_rng(0).normal(100, 5, len(index)), index)


@pytest.mark.parametrize(
    ("freq", "lag"),
    [("D", 7), ("B", 5), ("h", 24), ("15min", 96), ("W", 52), ("MS", 12), ("QE", 4), ("YS", 1)],
)
def test_the_season_is_the_calendars_even_in_noise(freq, lag):
    index = pd.date_range("1900-01-01", periods=310, freq=freq)
    y = noise(index[:200])
    forecast = SeasonalNaiveForecaster().fit(None, y).forecast(110)
    assert_array_equal(forecast, np.resize(y.iloc[-lag:], 110))
    assert forecast.index.equals(index[200:])


def test_without_dates_the_season_is_found_or_else_the_last_value_repeats():
    model = SeasonalNaiveForecaster()
    assert_array_equal(model.fit(None, np.tile([1, 5, 2, 4, 3], 9)).forecast(6), [1, 5, 2, 4, 3, 1])
    assert_array_equal(model.fit(None, np.arange(50)).forecast(2), [49, 49])
    assert model.season_lengths_ == ()


def looked_up(values, time, lag):
    seen = [t for t in np.flatnonzero(~np.isnan(values)) if t != time]
    for step in (lag, 1):
        if same := [t for t in seen if (time - t) % step == 0]:
            return values[max((t for t in same if t < time), default=same[0])]
    return values[time]


@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(any), st.integers(1, 9))
def test_gaps_fitted_values_and_the_past_follow_a_plain_search(is_seen, lag):
    values = np.where(is_seen, np.arange(len(is_seen)) ** 2, np.nan)
    times = pd.RangeIndex(-12, 45, name="time")
    model = SeasonalNaiveForecaster(season_length=lag).fit(times[12 : 12 + len(values)], values)
    for asked in (times, times[::-4]):
        assert_array_equal(model.predict(asked), [looked_up(values, t, lag) for t in asked])
    low, high = model.predict_quantiles(times, [0.1, 0.9]).T
    assert np.isfinite(high - low).all()
    assert (low < high).all()


def test_quantiles_and_paths_are_those_of_a_seasonal_random_walk():
    y = noise(pd.date_range("2024", periods=100))
    model = SeasonalNaiveForecaster().fit(None, y)
    seasons = np.arange(21) // 7 + 1
    variance = (y.diff(7) ** 2).mean()
    expected = norm.ppf(
        [0.05, 0.8], *np.c_[np.resize(y[-7:], 21), (variance * seasons) ** 0.5].T[..., None]
    )
    assert_allclose(model.forecast_quantiles(21, quantiles=[0.05, 0.8]), expected)

    paths = model.sample(21, n_paths=20_000)
    same_day = np.subtract.outer(np.arange(21), np.arange(21)) % 7 == 0
    assert_allclose(
        np.cov(paths) / variance, same_day * np.minimum.outer(seasons, seasons), atol=0.1
    )
    assert_array_equal(model.sample(9, n_paths=20_000), paths[:9])


@pytest.mark.parametrize(("freq", "lag"), [("D", 7), ("W", 52)])
def test_the_explanation_is_the_last_seasons_mean_and_shape(freq, lag):
    y = noise(pd.date_range("2020", periods=120, freq=freq))
    parts = SeasonalNaiveForecaster().fit(y.to_frame("price"), y).explain(5)
    assert_allclose(parts.pop("level"), y[-lag:].mean())
    assert_allclose(parts.pop(f"season_{lag}"), y[-lag:][:5] - y[-lag:].mean())
    assert_allclose(parts, 0, atol=1e-9)


def test_returns_are_repeated_and_given_bounds_hold():
    y = pd.Series(np.resize([4.0, 0, 7, 3, 9], 200), pd.date_range("2024", periods=200))
    y.iloc[-3] = -2
    assert_array_equal(SeasonalNaiveForecaster().fit(None, y).forecast(7), y[-7:])
    assert_array_equal(
        SeasonalNaiveForecaster(bounds=(0, 5)).fit(None, y).forecast(7), y[-7:].clip(0, 5)
    )


def test_a_long_table_with_joint_targets_needs_no_future_regressors():
    X, y = sales()
    y = pd.DataFrame({"units": y, "cash": 3 * y})
    early = X["date"] < X["date"].max() - pd.Timedelta(days=9)
    model = SeasonalNaiveForecaster(series_columns="store").fit(X[early], y[early])
    model.update(X[~early].assign(area=1, offer="new"), y[~early]).drop_series("b")
    expected = y.groupby(X["store"]).tail(7).drop(X.index[X["store"] == "b"], errors="ignore")
    future = model.future_frame(7)
    assert list(future) == list(X)
    for rows in (None, future, future[["store", "date"]], future.assign(offer="unseen", area=5)):
        assert_array_equal(model.forecast(7, rows), expected)


def test_a_series_with_no_observation_borrows_from_the_others():
    X, y = sales()
    model = SeasonalNaiveForecaster(series_columns="store").fit(X, y.mask(X["store"] == "a"))
    assert (model.forecast_quantiles(3, series="a").diff(axis=1).iloc[:, 1:] > 0).all(axis=None)
    assert np.isfinite(model.sample(3, n_paths=5)).all(axis=None)
    assert_allclose(model.explain(9).sum(axis=1), model.forecast(9))


def test_it_stands_beside_another_forecaster_in_a_backtest():
    X, y = sales()
    naive, other = (
        backtest(kind(series_columns="store"), X, y, cv=2, quantiles=[0.9], refit=False)
        for kind in (SeasonalNaiveForecaster, EchoStateForecaster)
    )
    pd.testing.assert_frame_equal(naive.loc[:, :"actual"], other.loc[:, :"actual"])


@pytest.mark.parametrize("length", [0, 52.18, [7, 365], "weekly"])
def test_a_bad_season_is_refused_and_changes_nothing(length):
    y = noise(pd.date_range("2024", periods=30))
    model = SeasonalNaiveForecaster().fit(None, y).set_params(season_length=length)
    before = joblib.hash(model)
    with pytest.raises(ValueError, match="season_length"):
        model.fit(None, y[:20])
    assert joblib.hash(model) == before
