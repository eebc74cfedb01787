import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from skreservoir import EchoStateForecaster
from skreservoir._echo_state.forecaster.closed_loop import search as free_run_search
from skreservoir.datasets import make_lorenz, make_mackey_glass

T = np.arange(1600.0)
NOISE = np.random.default_rng(0).normal(size=1600)


def recursive(**params):
    return EchoStateForecaster(**{"strategy": "recursive", "n_units": 30} | params)


def indexed(**series):
    return pd.concat({name: pd.Series(y) for name, y in series.items()}, names=["series", "step"])


def logistic_map(n):
    x = [0.3]
    while len(x) < n:
        x.append(3.9 * x[-1] * (1 - x[-1]))
    return np.array(x)


@pytest.mark.parametrize(
    ("make", "n_train", "tolerance"),
    [
        pytest.param(lambda: 0.9 * np.sin(np.linspace(0, 16 * np.pi, 1600)), 960, 1e-8, id="sine"),
        pytest.param(lambda: 1e6 + np.sin(T[:400]), 150, 1e-6, id="fast sine"),
        pytest.param(lambda: np.sin(0.2 * T) + np.sin(0.311 * T), 700, 1e-6, id="two sines"),
        pytest.param(lambda: 0.01 * T + np.sin(0.2 * T), 500, 1e-5, id="trend"),
        pytest.param(lambda: make_mackey_glass(1584), 1500, 1e-2, id="Mackey-Glass"),
        pytest.param(lambda: make_lorenz(2200, dt=0.02), 2000, 1e-3, id="Lorenz"),
        pytest.param(lambda: logistic_map(506), 500, 1e-2, id="logistic map"),
    ],
)
def test_defaults_continue_clean_signals(make, n_train, tolerance):
    y = make()
    model = EchoStateForecaster().fit(None, y[:n_train])
    errors = model.forecast(len(y) - n_train) - y[n_train:]
    assert model.strategy_ == "recursive"
    assert np.sqrt(np.mean(errors**2)) < tolerance * y.std()


def test_the_tutorial_recipe_agrees_with_a_plain_loop():
    y = 0.9 * np.sin(T[:300] / 10)
    model = recursive(
        **{"leak_rate": 0.05, "alpha": 0.1, "spectral_radius": 0.9, "leak_inside": True},
        **{"input_weights": "sign", "input_scaling": 0.1, "reservoir_weights": "dense"},
        **{"bias_scaling": 0, "washout": 0, "scale_inputs": False},
        **{"include_inputs": False, "fit_intercept": False},
    ).fit(None, y)
    reservoir = model.model_.loop.reservoir
    W, w_in = reservoir.recurrent.dense()[0], reservoir.input_weights[0]
    assert_allclose(np.abs(w_in), 0.1)

    states = [np.zeros(30)]
    for u in y:
        states.append(np.tanh(0.95 * states[-1] + 0.05 * (w_in * u + W @ states[-1])))
    coef = Ridge(0.1, fit_intercept=False).fit(states[:-1], y).coef_
    x = states[-1]
    for value in model.forecast(50):
        assert value == pytest.approx(coef @ x, abs=1e-9)
        x = np.tanh(0.95 * x + 0.05 * (w_in * (coef @ x) + W @ x))


@pytest.mark.parametrize("alpha", ["auto", 0])
@pytest.mark.parametrize("n_rows", [2, 20, 200])
@pytest.mark.parametrize(
    "y", [100 + NOISE, NOISE.cumsum(), T + NOISE], ids=["white", "walk", "line"]
)
def test_noisy_series_stay_of_their_own_size_at_any_horizon(y, n_rows, alpha):
    y = y[:n_rows]
    model = recursive(alpha=alpha).fit(None, y)
    assert np.abs(model.forecast(5000) - y.mean()).max() <= 2 * np.ptp(y)
    low, high = model.forecast_quantiles(5000, quantiles=[0.025, 0.975]).to_numpy().T
    assert (low < high).all()
    assert (high - low).max() < 30 * y.std()


@pytest.mark.parametrize("level", [0.0, -3e9])
def test_a_constant_continues(level):
    assert_array_equal(recursive().fit(None, np.full(40, level)).forecast(3), level)


@pytest.mark.parametrize(
    "gaps", [NOISE[:600] > 0.5, np.r_[:10, 300:330, 590:600]], ids=["scattered", "blocks"]
)
def test_gaps_are_bridged_and_the_origin_stays(gaps):
    y = np.sin(T[:600] / 9)
    y[gaps] = np.nan
    model = EchoStateForecaster(n_units=60).fit(None, y)
    assert model.strategy_ == "recursive"
    assert_allclose(model.forecast(100), np.sin(T[600:700] / 9), atol=1e-3)


def test_a_typing_error_is_set_aside():
    y = np.where(T[:400] == 200, 1000, np.sin(T[:400] / 9))
    assert_allclose(recursive().fit(None, y).forecast(50), np.sin(T[400:450] / 9), atol=1e-3)


def test_a_noisy_cycle_keeps_its_shape():
    cycle = np.resize([12.0, 4, 0, -2, 6, -8, -12], 154)
    forecast = recursive(n_units="auto").fit(None, (cycle + 3 * NOISE[:154])[:140]).forecast(14)
    assert np.abs(forecast - cycle[140:]).mean() < 2.5


def test_a_regressor_acts_on_its_own_step():
    promotion = (np.random.default_rng(1).random((330, 1)) < 0.2).astype(float)
    y = 50 + 10 * promotion[:, 0] + 0.1 * NOISE[:330]
    model = recursive().fit(promotion[:300], y[:300])
    assert_allclose(model.forecast(30, promotion[300:]), y[300:], atol=0.5)


def test_fitted_values_are_the_one_step_forecasts_of_updates():
    y = pd.Series(make_mackey_glass(340), pd.date_range("2024-01-01", periods=340))
    y.iloc[[305, 306, 339]] = np.nan
    stepwise = recursive(alpha=1e-6).fit(y.index[:300], y[:300])
    at_once = pickle.loads(pickle.dumps(stepwise)).update(y.index[300:], y[300:])
    forecasts = []
    for row in range(300, 340):
        forecasts.append(stepwise.forecast(1).iloc[0])
        stepwise.update(y.index[row : row + 1], y[row : row + 1])
    before = joblib.hash(at_once)
    assert_allclose(at_once.predict(y.index[300:]), forecasts, rtol=1e-9)
    assert_allclose(at_once.forecast(20), stepwise.forecast(20), rtol=1e-9)

    far_apart = pd.DatetimeIndex(["2025-01-01", "2024-01-01", "2024-06-01"])
    alone = [at_once.predict(far_apart[[i]])[0] for i in range(3)]
    assert_array_equal(at_once.predict(far_apart), alone)
    assert joblib.hash(at_once) == before


def test_a_panel_shares_one_loop_whatever_the_scales_and_spans():
    wave = np.sin(2 * np.pi * T / 20)
    y = indexed(a=wave[:400], b=1e6 * (2 + wave[5:305]), c=wave[:1])
    model = recursive(n_units=60).fit(None, y).update(None, indexed(d=-3 * wave[:200]))
    forecast = model.forecast(30)
    assert_allclose(forecast["a"], wave[400:430], atol=1e-4)
    assert_allclose(forecast["b"], 1e6 * (2 + wave[305:335]), rtol=1e-4)
    assert np.isfinite(forecast["c"]).all()
    assert_allclose(forecast["d"], -3 * wave[200:230], atol=1e-2)
    grown = model.update(None, indexed(c=wave[:200])[1:]).forecast(30)
    assert_allclose(grown["c"], wave[200:230], atol=1e-2)


def test_a_large_panel_is_searched_on_a_sample(monkeypatch):
    monkeypatch.setattr(free_run_search, "_MOST_SEARCHED_ROWS", 300)
    wave = np.sin(2 * np.pi * T / 20)
    forecast = recursive().fit(None, indexed(a=wave[:400], b=wave[5:205], c=wave[:200])).forecast(9)
    assert_allclose(forecast["b"], wave[205:214], atol=1e-6)


def test_states_that_overflow_are_refused():
    with pytest.raises(ValueError, match="overflowed"):
        recursive(activation="identity", spectral_radius=5, leak_rate=1).fit(None, NOISE)


def test_targets_that_are_never_seen_together_are_refused():
    y = np.where(np.eye(2)[np.arange(40) % 2], NOISE[:40, None], np.nan)
    with pytest.raises(ValueError, match="strategy='direct'"):
        recursive().fit(None, y)


def test_quantiles_and_totals_of_paths_cover_an_autoregression():
    rng = np.random.default_rng(0)
    y = np.zeros((360, 150))
    for row in range(1, len(y)):
        y[row] = 0.8 * y[row - 1] + rng.normal(size=150)
    train, test = y[50:350], y[350:].T
    model = recursive(n_units=10).fit(
        None, indexed(**{f"s{i:03}": s for i, s in enumerate(train.T)})
    )
    low, high = model.forecast_quantiles(10, quantiles=[0.1, 0.9]).to_numpy().T.reshape(2, 150, 10)
    assert np.mean((low < test) & (test < high)) == pytest.approx(0.8, abs=0.07)
    assert (high - low)[:, -1].mean() > 1.3 * (high - low)[:, 0].mean()
    totals = model.sample(10, n_paths=300).to_numpy().reshape(150, 10, -1).sum(axis=1)
    low, high = np.quantile(totals, [0.1, 0.9], axis=1)
    assert np.mean((low < test.sum(axis=1)) & (test.sum(axis=1) < high)) == pytest.approx(
        0.8, abs=0.1
    )


def test_the_band_of_a_chaotic_series_opens_until_it_spans_the_attractor():
    y = make_mackey_glass(1000)
    band = (
        EchoStateForecaster(n_units=100)
        .fit(None, y)
        .forecast_quantiles(20_000, quantiles=[0.1, 0.9])
    )
    widths = band[0.9] - band[0.1]
    assert widths.iloc[0] < 0.01 * y.std()
    assert widths.iloc[-1] > y.std()


@pytest.mark.parametrize(
    "change",
    [
        {"alpha": 30.0},
        {"leak_rate": 0.5},
        {"spectral_radius": 0.5},
        {"input_scaling": 1.0},
        {"bias_scaling": 1.0},
        {"n_layers": 2},
        {"squared_states": True},
        {"state_noise": 0.1},
        {"washout": 3},
        {"random_state": 1},
    ],
    ids=str,
)
def test_each_parameter_acts(change):
    y = make_mackey_glass(200)
    assert not np.allclose(*(recursive(**p).fit(None, y).forecast(20) for p in (change, {})))


def test_paths_do_not_depend_on_the_other_series_or_on_the_horizon():
    wave = np.sin(T / 4) + 0.1 * NOISE
    model = recursive().fit(None, indexed(a=wave[:300], b=5 * wave[300:600], c=wave[600:900]))
    paths = model.sample(120, n_paths=4).loc["b"]
    assert_allclose(model.sample(7, n_paths=4, series="b"), paths[:7], rtol=1e-9)
    assert_allclose(model.sample(120, n_paths=4, series=["c", "b"]).loc["b"], paths, rtol=1e-9)


def test_a_useless_regressor_that_leaves_its_range_does_little_harm():
    price = np.where(np.isin(T[:330], [50, 120, 200]), 9.98, np.where(T[:330] < 300, 9.99, 10.99))
    y = 100 + 10 * np.sin(T[:330] / 4) + NOISE[:330]
    X = pd.DataFrame({"price": price})
    assert_allclose(recursive().fit(X[:300], y[:300]).forecast(30, X[300:]), y[300:], rtol=0.1)


def test_a_rare_regressor_that_matters_is_kept():
    X = pd.DataFrame({"strike": np.isin(T[:330], [50, 120, 200, 260, 310])})
    y = 100 - 20 * X["strike"].to_numpy() + NOISE[:330]
    assert_allclose(recursive().fit(X[:300], y[:300]).forecast(30, X[300:]), y[300:], atol=5)


def test_an_array_of_leak_rates_sets_the_number_of_units():
    model = recursive(n_units="auto", leak_rate=np.linspace(0.2, 1, 25)).fit(None, np.sin(T[:300]))
    assert_allclose(model.forecast(20), np.sin(T[300:320]), atol=1e-4)
