"""Which strategy "auto" takes, what the choice costs, and when an update makes it choose again."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

from skreservoir import EchoStateForecaster, datasets
from skreservoir._echo_state.forecaster import choice

T = np.arange(1600.0)
NOISE = np.random.default_rng(0).normal(size=1600)
WAVE = np.sin(T / 5)


def panel(*series):
    return pd.concat(dict(enumerate(map(pd.Series, series))), names=["series", "step"])


@pytest.mark.parametrize(
    "y",
    [
        pytest.param(NOISE, id="noise"),
        pytest.param(NOISE.cumsum(), id="walk"),
        pytest.param(1.0 * (T > 700), id="step"),
        pytest.param(1.0 * (T % 500 == 3), id="almost always zero"),
        pytest.param(0 * T, id="constant"),
        pytest.param(WAVE[:30], id="short"),
        pytest.param(100 * T + NOISE, id="steep line"),
        pytest.param((1000 + 30 * NOISE).cumsum()[:200], id="running total"),
        pytest.param(np.resize([100, 90, 95, 110, 160, 220, 20], 1600) + NOISE.cumsum(), id="week"),
        pytest.param(np.sin(2 * np.pi * T / 24) + 0.1 * NOISE, id="undated hours"),
        pytest.param(datasets.make_daily_demand().target, id="demand"),
        pytest.param(panel(WAVE, NOISE), id="a wave beside noise"),
        pytest.param(panel(WAVE, NOISE[:24]), id="a wave beside a short series"),
        pytest.param(np.where(np.eye(2)[np.arange(400) % 2], WAVE[:400, None], np.nan), id="apart"),
    ],
)
def test_series_that_smoothers_suit_are_direct_without_a_search(y, monkeypatch):
    monkeypatch.delattr(choice, "fit_recursive")
    model = EchoStateForecaster().fit(None, y)
    assert model.strategy_ == "direct"
    direct = EchoStateForecaster(strategy="direct").fit(None, y)
    assert_array_equal(model.forecast(5), direct.forecast(5))


def test_settings_that_the_loop_cannot_use_keep_it_out():
    y = pd.Series(WAVE[:200], pd.date_range("2024", periods=200))
    X = pd.DataFrame({"rain": NOISE[:200]}, y.index)
    assert EchoStateForecaster(n_units=30).fit(X, y).strategy_ == "recursive"
    for setting in ({"n_units": 0}, {"holidays": "US"}, {"past_features": "rain"}):
        assert EchoStateForecaster(**setting).fit(X, y).strategy_ == "direct"


def test_a_cycle_that_drifts_in_phase_is_forecast_almost_as_by_its_own_equation():
    poles = [1, -2 * 0.99 * np.cos(2 * np.pi / 90), 0.99**2]
    y = lfilter([1], poles, np.random.default_rng(1).normal(size=3000))
    model = EchoStateForecaster(n_units=40).fit(None, y[:2000])
    assert model.strategy_ == "recursive"
    errors = []
    for origin in range(2000, 3000, 40):
        known, actual = list(y[origin - 2 : origin]), y[origin : origin + 40]
        for _ in actual:
            known.append(-poles[1] * known[-1] - poles[2] * known[-2])
        errors.append([model.forecast(40) - actual, known[2:] - actual])
        model.update(None, actual)
    ours, best = np.sqrt(np.mean(np.square(errors), axis=(0, 2)))
    assert ours < 1.15 * best


def test_a_noisy_relaxation_oscillator_gets_the_loop():
    def fitzhugh_nagumo(_, z):
        return [3 * (z[0] - z[0] ** 3 / 3 + z[1]), -(z[0] - 0.2 + 0.2 * z[1]) / 3]

    z = solve_ivp(fitzhugh_nagumo, (0, 260), [1, 0], t_eval=0.2 * T[200:1300], rtol=1e-8).y[0]
    model = EchoStateForecaster().fit(None, z[:1000] + 0.03 * NOISE[:1000])
    assert model.strategy_ == "recursive"
    assert np.std(model.forecast(100) - z[1000:]) < 0.03


def test_a_forced_oscillator_is_simulated_from_its_force():
    force = np.repeat(np.random.default_rng(0).uniform(-1, 1, 200), 5)
    x, speed, path = 0.0, 0.0, []
    for push in np.repeat(force, 10):
        speed += 0.03 * (push - 0.3 * speed - x - x**3)
        x += 0.03 * speed
        path.append(x)
    y, X = np.array(path[9::10]), pd.DataFrame({"force": force})
    model = EchoStateForecaster(n_units=100).fit(X[:900], y[:900] + 0.005 * NOISE[:900])
    assert model.strategy_ == "recursive"
    assert np.std(model.forecast(100, X[900:]) - y[900:]) < 0.15 * y.std()


def test_auto_leaves_the_loop_when_an_update_breaks_its_rule():
    y = 100 + np.resize([12.0, 4, 0, -2, 6, -8, -12], 260)
    model = EchoStateForecaster(n_units=30).fit(None, y[:200]).update(None, y[200:210])
    assert model.strategy_ == "recursive"
    model.update(None, y[210:245] + 20)
    assert model.strategy_ == "direct"
    assert_allclose(model.forecast(15), y[245:] + 20, atol=2)
