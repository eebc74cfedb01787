"""Changes of level and of noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skreservoir import EchoStateForecaster
from tests.forecasting.shop import ahead, fitted, noisy, usual, variants

CUTOFF = "2024-12-31"


def shifted(factor, n_days):
    signal = usual("2023", "2025-01-14")
    signal.iloc[-14 - n_days :] *= factor
    return signal


@pytest.mark.parametrize("factor", [5, 0.3, 0])
@pytest.mark.parametrize("updated", [False, True])
def test_a_level_that_has_lasted_two_weeks_is_followed(kind, factor, updated):
    signal = shifted(factor, 14)
    model, y = fitted(kind, signal, "2024-11-30" if updated else CUTOFF), noisy(signal)[:CUTOFF]
    assert_allclose(model.update(y.index, y).forecast(14), ahead(signal, CUTOFF), rtol=0.15)


@pytest.mark.parametrize("factor", [5, 0])
@pytest.mark.parametrize("n_days", [4, 7])
def test_a_doubtful_level_widens_the_band_to_hold_both(kind, factor, n_days):
    bands = fitted(kind, shifted(factor, n_days), CUTOFF).forecast_quantiles(
        14, quantiles=(0.05, 0.95)
    )
    old = ahead(shifted(1, 0), CUTOFF)
    assert (bands[0.05] <= min(factor, 1) * old).all()
    assert (bands[0.95] >= max(factor, 1) * old).all()


def test_a_shop_that_reopens_returns_to_its_old_level(kind):
    signal = usual("2023", "2025-01-14")
    signal["2024-08-01":"2024-12-17"] = 0
    assert_allclose(fitted(kind, signal, CUTOFF).forecast(14), ahead(signal, CUTOFF), rtol=0.1)


def test_bands_keep_up_with_noise_that_grows_after_the_fit(kind):
    signal, covered = usual("2023", "2024-12-31"), []
    for seed in range(6):
        y = noisy(signal, seed, np.repeat([0.02, 0.2], [len(signal) - 88, 88]))
        model = kind().fit(y.index[:-88], y[:-88]).update(y.index[-88:-28], y[-88:-28])
        bands = model.forecast_quantiles(28, quantiles=(0.05, 0.95))
        covered.append(y[-28:].between(bands[0.05], bands[0.95]).mean())
    assert np.mean(covered) >= 0.8


@variants("n_days", [120, 366, 548, 731], latent=2)
def test_the_first_row_hardly_matters(kind, n_days):
    y = noisy(usual("2022", CUTOFF))[-n_days:]
    y *= 1 + 0.3 * np.sin(2 * np.pi * y.index.day_of_year / 365.25)
    whole, *others = (
        kind().fit(v.index, v).forecast(28) for v in (y, y[1:], y.mask(y.index == y.index[0]))
    )
    assert_allclose(others, [whole] * 2, rtol=0.02)


def test_bands_widen_on_promotion_days(kind):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(40), pd.date_range("2022", periods=130, freq="W")])
    X = pd.DataFrame({"deal": rng.random(len(index)) < 0.2}, index)
    y = pd.Series(100 * np.exp(rng.normal(0.8 * X["deal"], 0.08 + 0.35 * X["deal"])), index)
    is_past = index.codes[1] < 100
    low, high = kind().fit(X[is_past], y[is_past]).predict_quantiles(X[~is_past], (0.1, 0.9)).T
    assert_allclose(
        y[~is_past].between(low, high).groupby(X["deal"][~is_past]).mean(), 0.8, atol=0.08
    )


def test_the_band_of_a_lone_series_widens_on_promotion_days(kind):
    rng, days = np.random.default_rng(0), pd.date_range("2022", periods=730)
    X = pd.DataFrame({"deal": rng.random(730) < 0.2}, days)
    y = 100 + rng.normal(0, 5, 730) + X["deal"] * rng.normal(60, 25, 730)
    bands = kind().fit(X[:700], y[:700]).forecast_quantiles(30, X[700:])
    usual_width, promoted_width = (bands[0.9] - bands[0.1]).groupby(X["deal"]).mean()
    assert promoted_width > 2.5 * usual_width


def hourly(n_days):
    hours = pd.date_range("2023-03-01", periods=24 * n_days, freq="h")
    return pd.Series(100 + 60 * np.sin(hours.hour * np.pi / 12), hours)


def test_hours_keep_their_shape_at_a_fifth_of_the_level(kind):
    signal = hourly(100)
    signal *= np.where(signal.index.day_of_week == 6, 0.4, 1)
    signal.iloc[-21 * 24 :] *= 0.2
    y = noisy(signal)[:-168]
    model = kind().fit(y.index, y)
    assert_allclose(model.forecast(168), signal[-168:], rtol=0.1)
    assert_allclose(model.forecast(500)[:24], model.forecast(24))


def test_hourly_bands_keep_up_with_noise_that_grows():
    signal, covered = hourly(22), []
    for seed in range(6):
        y = noisy(signal, seed, np.where(np.arange(len(signal)) < 400, 0.02, 0.2))
        model = EchoStateForecaster().fit(None, y[:400]).update(None, y[400:460])
        low, high = model.predict_quantiles(y.index[460:], [0.05, 0.95]).T
        covered.append(y[460:].between(low, high).mean())
    assert np.mean(covered) > 0.8


def test_a_series_of_two_rows_has_a_wide_band():
    shops = {i: noisy(usual("2023", "2023-10-01"), i, 0.1) for i in range(20)}
    y = pd.concat({i: rows[-30 * (i % 2) : -28] for i, rows in shops.items()})
    low, _, high = EchoStateForecaster().fit(None, y).forecast_quantiles(28).to_numpy().T
    covered = pd.concat({i: rows[-28:] for i, rows in shops.items()}).between(low, high)
    assert covered.loc[1::2].mean() > 0.75


@pytest.mark.parametrize(("rate", "size"), [(2, 1), (0.03, 20)])
def test_counts_and_rare_orders_keep_their_mean(kind, rate, size):
    days, rng = pd.date_range("2023", periods=300), np.random.default_rng(0)
    y = pd.concat({i: pd.Series(size * rng.poisson(rate, 300), days) for i in range(50)})
    assert_allclose(kind().fit(None, y).forecast(28).mean(), rate * size, rtol=0.12)


def test_skewed_counts_keep_their_mean(kind):
    days, rng = pd.date_range("2023", periods=300), np.random.default_rng(0)
    y = pd.concat({i: pd.Series(rng.negative_binomial(1, 1 / 9, 300), days) for i in range(20)})
    assert_allclose(kind().fit(None, y).forecast(28).mean(), y.mean(), rtol=0.1)


@pytest.mark.parametrize("n_rows", [2, 5])
def test_the_band_after_a_few_rows_covers_the_next(kind, n_rows):
    runs = 100 * np.exp(np.random.default_rng(0).normal(0, 0.2, (40, n_rows + 3)))
    bands = [kind().fit(None, y[:n_rows]).forecast_quantiles(3, quantiles=(0.1, 0.9)) for y in runs]
    low, high = np.moveaxis(bands, -1, 0)
    assert 0.65 < np.mean((low <= runs[:, n_rows:]) & (runs[:, n_rows:] <= high)) < 0.95
