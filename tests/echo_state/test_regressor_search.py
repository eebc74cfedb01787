"""What the regressor finds by itself: time scales, drive, penalty, columns and limits."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from skreservoir import EchoStateRegressor
from skreservoir._reservoir.validation import Validation

RANDOM = np.random.default_rng(0)
U, V, NOISE = RANDOM.normal(size=(3, 1500))
PLANTS = {
    "slow": lfilter([0.15], [1, -0.99], U),
    "resonant": lfilter([0.1], [1, -1.7, 0.9], U),
    "Wiener": np.tanh(lfilter([0.6], [1, -0.9], U) + 0.5),
    "Hammerstein": lfilter([0.2], [1, -0.9], U + 0.5 * U**2),
    "dead time": np.r_[np.zeros(25), U[:-25]],
    "static": np.sin(2 * U),
}


def score(X, y, **parameters):
    X = X.reshape(len(X), -1)
    model = EchoStateRegressor(**parameters).fit(X[:1000], (y + 0.02 * NOISE)[:1000])
    return model.score(X[1000:], y[1000:])


@pytest.mark.parametrize("name", PLANTS)
def test_the_defaults_fit_plants_of_many_kinds(name):
    assert score(U, PLANTS[name]) > 0.97


@pytest.mark.parametrize(
    "given",
    [
        {"alpha": 1e-4},
        {"alpha": "evidence"},
        {"n_units": 20},
        {"n_units": 30, "n_layers": 2},
        {"n_units": 50, "reservoir_weights": "dense", "squared_states": True},
        {"n_units": 50, "include_inputs": False, "fit_intercept": False},
        {"n_units": 20, "reservoir_weights": 0.5 * np.eye(20, k=1)},
    ],
    ids=lambda given: " ".join(given),
)
def test_the_time_scale_is_found_whatever_else_is_given(given):
    assert score(U, PLANTS["slow"], **given) > 0.95


def test_given_settings_hold_in_the_search():
    model = EchoStateRegressor(n_units=40, spectral_radius=0.6, bias_scaling=0, alpha=0.5)
    model.fit(U[:, None], PLANTS["Wiener"])
    assert_allclose(np.abs(np.linalg.eigvals(model.reservoir_weights_)), 0.6)
    assert (model.alpha_, model.penalties_, model.bias_.any()) == (0.5, None, False)


def test_two_stages_equal_a_plain_loop_and_ridge():
    X, y = np.c_[U, V][:400], (PLANTS["Wiener"] + 0.3 * V + 0.2 * NOISE)[:400]
    model = EchoStateRegressor(n_units=40, washout=20).fit(X[:300], y[:300])
    W, a = model.reservoir_weights_, model.leak_rate_
    assert W[20:, :20].any()
    assert not W[:20, 20:].any()
    x, features = model.first_state_, []
    for u in StandardScaler().fit(X[:300]).transform(X):
        x = (1 - a) * x + a * np.tanh(model.input_weights_ @ u + W @ x + model.bias_)
        features.append(np.r_[x, u] / np.sqrt(model.penalties_))
    ridge = Ridge(1.0, solver="svd").fit(features[20:300], y[20:300])
    assert_allclose(model.predict(X[300:]), ridge.predict(features[300:]), atol=1e-4)


def test_the_held_out_errors_are_those_of_ridge_without_each_block():
    features, y, weights = np.c_[U, V, U * V][:80] + 3, NOISE[:80, None], 1 + np.arange(80.0) % 3
    limits = np.array([[-np.inf], [np.inf]])
    validation = Validation(
        np.array([0, 81, 83]), np.arange(1, 81), y, weights[:, None], limits, True, 5.0, 0.0
    )
    errors = validation.judge(np.vstack([features, features[:1]]), 3).errors
    for block in np.split(np.arange(80), 4):
        rest = np.setdiff1d(np.arange(80), block)
        ridge = Ridge(5.0).fit(features[rest], y[rest, 0], weights[rest])
        assert_allclose(errors[block, 0], ridge.predict(features[block]) - y[block, 0], atol=1e-9)


def test_the_penalty_is_not_misled_by_errors_that_last():
    u = lfilter(*[[0.002], np.poly([0.93] * 3)], U)[:, None]
    y = u[:, 0] / u.std()
    noisy = y + 0.3 * lfilter([0.002], np.poly([0.9] * 3), V)
    blocks, likelihood = (
        EchoStateRegressor(leak_rate=0.1, alpha=alpha).fit(u[:700], noisy[:700])
        for alpha in ("auto", "evidence")
    )
    assert blocks.score(u[700:], y[700:]) > 0.9 > likelihood.score(u[700:], y[700:])


@pytest.mark.parametrize("n_rows", [40, 1000])
@pytest.mark.parametrize("kind", ["jitter", "three early rows", "three later rows"])
def test_a_useless_and_nearly_constant_sensor_may_move(kind, n_rows):
    rows = np.arange(3) + (1 if "early" in kind else n_rows // 2)
    sensor = 20 + 0.001 * (V if kind == "jitter" else np.isin(np.arange(1500), rows))
    sensor[n_rows:] += 1
    X, y = np.c_[U, sensor], lfilter([0.5], [1, -0.5], U) + 0.05 * NOISE
    model = EchoStateRegressor().fit(X[:n_rows], y[:n_rows])
    assert model.score(X[n_rows:], y[n_rows:]) > 0.9


@pytest.mark.parametrize("feedback", [False, True])
@pytest.mark.parametrize("seed", [10, 12, 18, 20])
def test_a_useless_sensor_that_the_readout_leans_on_may_move(seed, feedback):
    u, noise, jitter = np.random.default_rng(seed).normal(size=(3, 1500))
    X, y = np.c_[u, 20 + 0.001 * jitter], np.tanh(lfilter([0.5], [1, -0.8], u)) + 0.05 * noise
    X[1100:, 1] = 21
    model = EchoStateRegressor(feedback=feedback).fit(X[:1100], y[:1100])
    assert model.score(X[1100:], y[1100:]) > 0.97


def test_a_useless_sensor_may_move_when_it_is_the_only_column():
    X = (20 + 0.001 * V + (np.arange(1500) >= 1000))[:, None]
    assert score(X, NOISE) > -0.03


@pytest.mark.parametrize(("weight", "value"), [(1.0, 100.0), (0.06, 8.0)])
def test_a_useful_column_is_followed_beyond_its_range(weight, value):
    X, y = np.c_[U, V], U + weight * V + 0.1 * NOISE
    model = EchoStateRegressor().fit(X[:1000], y[:1000])
    assert_allclose(model.predict([[0.0, value]]), weight * value, rtol=0.25)


def test_a_useless_column_is_dropped_and_weak_ones_are_kept():
    X = np.random.default_rng(1).normal(size=(1500, 10))
    y = X.sum(axis=1) / 10**0.5
    assert EchoStateRegressor().fit(X[:400], (y + NOISE)[:400]).score(X[400:], y[400:]) > 0.9
    model = EchoStateRegressor().fit(X[:600, :2], X[:600, 0] + 0.1 * NOISE[:600])
    assert model.ignored_features_.tolist() == [False, True]


def test_columns_that_act_only_in_a_product_or_in_one_block_are_kept():
    event = np.isin(np.arange(1500), [400, 410, 420, 1200])
    assert score(np.c_[U, V], U + 0.5 * U * V) > 0.99
    assert score(np.c_[U, event], U + 10 * event) > 0.98


def test_an_easy_target_does_not_choose_for_a_hard_one():
    y = np.c_[PLANTS["Wiener"] + 0.02 * NOISE, U]
    model = EchoStateRegressor().fit(U[:600, None], y[:600])
    assert model.score(U[600:, None], y[600:]) > 0.98


def test_noise_is_not_fitted():
    for seed in range(3):
        X = np.random.default_rng(seed).normal(size=(1500, 3))
        assert score(X, NOISE) > -0.03


def test_a_sensor_that_saturates_is_a_limit_and_a_plateau_is_not():
    level = np.minimum(lfilter([0.5], [1, -0.9], U), 1.5)
    model = EchoStateRegressor().fit(U[:1000, None], level[:1000])
    assert model.saturation_.tolist() == [[False], [True]]
    assert model.predict(2 * U[1000:, None]).max() == 1.5

    steps = np.repeat(np.tile([0.0, 1.0, 0.5], 5), 40)
    model = EchoStateRegressor().fit(steps[:, None], lfilter([0.25] * 4, [1], steps))
    assert model.saturation_ is None


def test_rare_observations_and_several_sequences_are_searched_too():
    y = PLANTS["slow"]
    assert (
        score(U, np.where((np.arange(1500) % 10 == 0) | (np.arange(1500) >= 1000), y, np.nan))
        > 0.95
    )
    index = pd.MultiIndex.from_product([range(5), range(300)])
    runs = pd.DataFrame({"u": U}, index)
    y = lfilter([0.2], [1, -0.97], U.reshape(5, -1)).ravel()
    assert EchoStateRegressor().fit(runs[:1200], y[:1200]).score(runs[1200:], y[1200:]) > 0.95


def test_a_stream_searches_again_as_it_grows_and_then_keeps_its_reservoir():
    X, y = U[:, None], PLANTS["slow"] + 0.02 * NOISE
    stream = EchoStateRegressor(n_units=40)
    for rows in np.arange(1000).reshape(-1, 20):
        stream.partial_fit(X[rows], y[rows])
    whole = EchoStateRegressor(n_units=40).fit(X[:1000], y[:1000])
    assert_allclose(stream.predict(X[1000:]), whole.predict(X[1000:]), atol=1e-6)
    stream.partial_fit(X[1000:1300], y[1000:1300])
    assert_array_equal(stream.reservoir_weights_, whole.reservoir_weights_)
    assert stream.score(X[1300:], y[1300:]) > 0.98


def test_a_settled_stream_takes_up_a_column_that_was_constant():
    X = np.c_[U, V * (np.arange(1500) >= 1000)]
    y = X.sum(axis=1) + 0.02 * NOISE
    model = EchoStateRegressor(n_units=40).fit(X[:1000], y[:1000])
    assert model.partial_fit(X[1000:1300], y[1000:1300]).score(X[1300:], y[1300:]) > 0.98


def test_a_series_that_is_mapped_to_its_next_row_takes_the_standard_reservoir():
    series = PLANTS["resonant"][:300, None]
    auto, standard = (
        EchoStateRegressor(n_units=40, **given).fit(series[:-1], series[1:])
        for given in ({}, {"leak_rate": 1.0, "alpha": "evidence"})
    )
    assert_array_equal(auto.generate(series[-1:], 20), standard.generate(series[-1:], 20))
