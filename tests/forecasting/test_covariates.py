"""Covariates that help, and never harm."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.model_selection import TimeSeriesSplit

from skreservoir import EchoStateForecaster, LatentODEForecaster
from skreservoir.exceptions import UnseenValueWarning
from skreservoir.model_selection import backtest
from tests.forecasting.shop import ahead, fitted, noisy, usual, variants


def weekly_panel(n_series, n_weeks):
    return pd.MultiIndex.from_product(
        [range(n_series), pd.date_range("2022", periods=n_weeks, freq="W")]
    )


@variants("seed", range(3))
def test_useless_columns_that_leave_their_range_do_no_harm(kind, seed):
    rng, index = np.random.default_rng(seed), weekly_panel(60, 112)
    series, week = index.codes
    y = pd.Series(rng.lognormal(8, 1, 60)[series] * rng.normal(1, 0.1, len(index)), index)
    markdown = rng.exponential(size=len(index)) * np.select(
        [week >= 104, (week >= 92) & (series % 3 == 0)], [100, 1]
    )
    X = pd.DataFrame(
        {"markdown": markdown, "cpi": 200 + 0.05 * week + rng.normal(0, 0.02, len(index))}, index
    )
    past = week < 104
    errors = [
        (kind().fit(given[past], y[past]).predict(given[~past]) / y[~past] - 1).abs().mean()
        for given in (X, X[[]])
    ]
    assert errors[0] < 1.03 * errors[1]


@variants("seed", range(3))
def test_a_price_that_hardly_moved_cannot_swing_the_forecast(kind, seed):
    signal = usual("2024", "2024-10-28")
    X = pd.DataFrame({"price": 9.99}, signal.index)
    X.iloc[[40, 41, 150]], X.iloc[-14:] = 9.98, 10.99
    assert_allclose(
        fitted(kind, signal, "2024-10-14", X, seed).predict(X[-14:]), signal[-14:], rtol=0.1
    )


@variants("seed", range(3))
def test_a_very_wet_day_changes_nothing_if_rain_never_did(kind, seed):
    signal = usual("2024", "2024-10-28")
    X = pd.DataFrame({"rain": np.random.default_rng(seed).gamma(0.3, 5, len(signal))}, signal.index)
    X.iloc[-5] = 200
    assert_allclose(
        fitted(kind, signal, "2024-10-14", X, seed).predict(X[-14:]), signal[-14:], rtol=0.05
    )


def test_forty_useless_holiday_columns_cost_little():
    y = noisy(usual("2022", "2024-12-31"))
    days = np.random.default_rng(0).choice(365, 40, replace=False)
    X = pd.DataFrame(y.index.day_of_year.to_numpy()[:, None] == days, y.index)
    folds = (
        backtest(EchoStateForecaster(), given, y, cv=TimeSeriesSplit(4, test_size=56))
        for given in (X, None)
    )
    errors = [(each["actual"] - each["forecast"]).abs().mean() for each in folds]
    assert errors[0] < 1.02 * errors[1]


@variants("case", [(0, None), (1, 0), (2, -1), (2, 9999)], latent=0)
def test_an_elasticity_is_shared_by_cheap_and_dear_items(kind, case):
    seed, slip = case
    rng, index = np.random.default_rng(seed), weekly_panel(21, 104)
    base = np.geomspace(1, 100, 21)[rng.permutation(21)]
    share = np.where(index.codes[0] < 20, rng.choice([1, 1, 1, 0.9, 0.8, 0.7], len(index)), 1)
    X = pd.DataFrame({"price": base[index.codes[0]] * share}, index)
    y = pd.Series(300 * share**-2 * rng.normal(1, 0.05, len(index)), index)
    if slip is not None:
        X.iloc[350] = slip
    is_sold = (index.codes[0] < 20) | (index.codes[1] >= 92)
    model = kind().fit(X[is_sold], y[is_sold])
    plain, cheaper = (
        model.forecast(1, model.future_frame(1).assign(price=k * base)) for k in (1, 0.8)
    )
    assert_allclose(cheaper / plain, 0.8**-2, rtol=0.06 if slip is None else 0.08)


def test_static_columns_say_whose_response_a_new_series_borrows(kind):
    rng, index = np.random.default_rng(0), weekly_panel(22, 80)
    series = index.codes[0]
    X = pd.DataFrame(
        {
            "kind": np.where(series % 2, "snack", "salt"),
            "deal": (rng.random(len(index)) < 0.2) & (series < 20),
        },
        index,
    )
    y = pd.Series(rng.normal(100, 5, len(index)) * (1 + X["deal"] * (series % 2)), index)
    model = kind().fit(X, y)
    lifted = model.forecast(1, model.future_frame(1, series=[20, 21]).assign(deal=True))
    assert_allclose(lifted, [100, 200], rtol=0.1)


@variants("nights", [1, 30])
def test_a_promotion_that_only_updates_have_seen_is_used(kind, nights):
    signal = usual("2024", "2024-12-31")
    X = pd.DataFrame({"promotion": False}, signal.index)
    X.iloc[212::7], X.iloc[-3] = True, True
    X.iloc[212:352] = np.random.default_rng(0).permutation(X.iloc[212:352])
    signal *= 1 + X["promotion"]
    model, y = fitted(kind, signal, "2024-07-30", X), noisy(signal)
    with pytest.warns(UnseenValueWarning):
        model.predict(X[-14:])
    for rows in np.array_split(np.arange(212, 352), nights):
        model.update(X.iloc[rows], y.iloc[rows])
    assert_allclose(model.predict(X[-14:]), ahead(signal, "2024-12-17"), rtol=0.1)


@pytest.mark.parametrize("form", ["past", "joint"])
def test_a_series_that_leads_by_three_days_is_used(kind, form):
    rng, days = np.random.default_rng(0), pd.date_range("2023", periods=560)
    leader = pd.Series(rng.normal(100, 15, 560), days)
    table = pd.DataFrame(
        {"y": leader.shift(3, fill_value=100) + rng.normal(0, 2, 560), "leader": leader}
    )
    settings, data = (
        ({"past_features": "leader"}, (table[["leader"]], table["y"]))
        if form == "past"
        else ({}, (None, table))
    )
    cv = TimeSeriesSplit(20, test_size=3)
    folds = backtest(kind(**settings), *data, cv=cv, refit=False).query("series == 'y'")
    assert np.sqrt(np.mean((folds["actual"] - folds["forecast"]) ** 2)) < 2 * 2


def test_two_zero_days_do_not_make_a_new_series_dead(make_quick):
    y = pd.concat(
        {i: noisy(usual("2024", "2024-04-30"), i) for i in range(5)}
        | {9: 0 * usual("2024-04-29", "2024-04-30")}
    )
    bands = make_quick().fit(y.index, y).forecast_quantiles(7, quantiles=(0.05, 0.95), series=9)
    assert (bands[0.95] > 1.3 * usual("2024-05-01", "2024-05-07").to_numpy()).all()


def test_a_temperature_that_is_seldom_near_zero_keeps_its_straight_effect(kind):
    signal = usual("2023", "2024-10-28")
    X = pd.DataFrame({"heat": np.random.default_rng(0).uniform(4, 30, len(signal))}, signal.index)
    X.iloc[[40, 150, 300], 0] = 1, 1.5, 2
    signal *= np.exp(0.04 * X["heat"])
    assert_allclose(fitted(kind, signal, "2024-10-14", X).predict(X[-14:]), signal[-14:], rtol=0.05)


def test_hours_that_a_query_skips_hardly_change_the_others():
    rng, hours = np.random.default_rng(0), pd.date_range("2023", periods=24 * 200, freq="h")
    daily = np.sin(hours.hour.to_numpy() * np.pi / 12)
    warmth = pd.Series(rng.normal(0, 40, len(hours)), hours).ewm(alpha=0.01).mean() + 3 * daily
    y = 100 + 20 * daily + (1.5 + daily) * warmth.abs() * 4 + rng.normal(0, 1, len(hours))
    X = warmth.to_frame("warmth")
    model = EchoStateForecaster(strategy="direct").fit(X[:-48], y[:-48])
    assert_allclose(model.predict(X[-48:][4::5]), model.predict(X[-48:])[4::5], atol=1.5)


@pytest.mark.parametrize("decay", [3, 12])
def test_doses_on_unobserved_rows_have_their_effect_and_decay(decay):
    rng, days = np.random.default_rng(0), pd.date_range("2023", periods=330)
    X = pd.DataFrame({"dose": 10.0 * (rng.random(330) < 0.1)}, days)
    X.iloc[300:], X.iloc[[303, 320]] = 0, 10
    signal = pd.Series(20 + lfilter([1], [1, -np.exp(-1 / decay)], X["dose"]), days)
    y = (signal + rng.normal(0, 0.3, 330)).mask(X["dose"] > 0)
    model = LatentODEForecaster(dynamics="linear").fit(X[:300], y[:300])
    assert_allclose(model.predict(X[300:]), signal[300:], atol=1.5)


@pytest.mark.parametrize("noise", [0.002, 0.03])
def test_a_gap_in_a_joint_target_is_filled_from_the_other(noise):
    rng, signal = np.random.default_rng(0), usual("2023", "2024-03-31")
    signal *= np.exp(lfilter([1], [1, -0.97], rng.normal(0, 0.05, len(signal))))
    y = pd.DataFrame({"a": noisy(signal, 1, noise), "b": 2 * noisy(signal, 2, noise)})
    gap = y.index[200:290]
    holed = y.assign(b=y["b"].drop(gap))
    model = LatentODEForecaster(dynamics="linear").fit(None, holed)
    errors = model.impute()["b"][gap] / y["b"][gap] - 1
    assert np.sqrt(np.mean(errors**2)) < 2 * noise + 0.005
    low, high = model.predict_quantiles(gap, (0.05, 0.95))[:, 1].T
    assert y["b"][gap].between(low, high).mean() > 0.8
    assert np.mean((high - low) / y["b"][gap]) < 8 * noise + 0.02
