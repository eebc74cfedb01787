"""Intervals and paths cover as often as they say, on processes of several kinds."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from skreservoir import EchoStateForecaster
from tests.forecasting.series import WEEK, fit, weekly

N_SERIES, N_DAYS, HORIZON = 300, 112, 14
SEASON = np.resize(WEEK, N_DAYS + HORIZON)

PROCESSES = {
    "noise": lambda shocks: 100 + SEASON + 4 * shocks,
    "walk": lambda shocks: 200 + SEASON + 2 * shocks.cumsum(axis=1),
    "fading": lambda shocks: 100 + SEASON + 3 * lfilter([1], [1, -0.7], shocks),
    "skewed": lambda shocks: (100 + SEASON) * np.exp(0.3 * shocks),
}


def simulate(process, n_series=N_SERIES):
    values = PROCESSES[process](np.random.default_rng(0).normal(size=(n_series, N_DAYS + HORIZON)))
    index = pd.MultiIndex.from_product([range(n_series), weekly(N_DAYS).index])
    return pd.Series(values[:, :N_DAYS].ravel(), index), values[:, N_DAYS:]


def coverage(actual, lower, upper):
    return np.mean((lower <= actual) & (actual <= upper))


@pytest.fixture(scope="module", params=PROCESSES)
def trial(request):
    y, actual = simulate(request.param)
    return fit(EchoStateForecaster(), y), actual


def test_intervals_cover_at_near_and_far_leads(trial):
    model, actual = trial
    bands = model.forecast_quantiles(HORIZON, quantiles=(0.025, 0.1, 0.9, 0.975))
    bands = bands.to_numpy().T.reshape(4, *actual.shape)
    for leads in (slice(3), slice(-3, None)):
        low, lower, upper, high = bands[:, :, leads]
        assert coverage(actual[:, leads], lower, upper) == pytest.approx(0.8, abs=0.05)
        assert coverage(actual[:, leads], low, high) == pytest.approx(0.95, abs=0.03)


def test_paths_give_the_interval_and_the_mean_of_a_total(trial):
    model, actual = trial
    totals = model.sample(HORIZON, n_paths=200).to_numpy().reshape(*actual.shape, -1).sum(axis=1)
    bands = np.quantile(totals, [0.1, 0.9], axis=1)
    assert coverage(actual.sum(axis=1), *bands) == pytest.approx(0.8, abs=0.06)
    assert totals.mean() == pytest.approx(actual.sum(axis=1).mean(), rel=0.015)


def test_a_series_alone_gets_intervals_that_cover():
    y, actual = simulate("fading", 40)
    bands = [
        fit(EchoStateForecaster(), y[i]).forecast_quantiles(HORIZON, quantiles=(0.1, 0.9))
        for i in range(40)
    ]
    assert coverage(actual, *np.moveaxis(bands, -1, 0)) == pytest.approx(0.8, abs=0.07)


def test_intermittent_paths_are_often_zero_and_have_the_forecast_as_their_mean():
    rng = np.random.default_rng(0)
    y = (rng.random(500) < 0.2) * rng.gamma(4, 5, 500)
    model = EchoStateForecaster().fit(None, y)
    paths = model.sample(14, n_paths=2000).to_numpy()
    assert paths.mean() == pytest.approx(model.forecast(14).mean(), rel=0.05)
    assert np.mean(paths == 0) == pytest.approx(0.8, abs=0.05)


def test_paths_of_joint_targets_move_together():
    common, own = np.random.default_rng(0).normal(size=(2, 300))
    y = np.column_stack([50 + common, 20 - 0.8 * common + 0.6 * own])
    paths = EchoStateForecaster().fit(None, y).sample(1, n_paths=4000)
    assert np.corrcoef(paths[0].iloc[0], paths[1].iloc[0])[0, 1] == pytest.approx(-0.8, abs=0.1)
