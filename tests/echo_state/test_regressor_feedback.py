"""The regressor that hears its own last output."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skreservoir import EchoStateRegressor
from skreservoir.diagnostics import echo_state_property

X = np.random.default_rng(0).normal(size=(1200, 1))
y = np.zeros(1200)
for t in range(2, 1200):
    y[t] = 1.5 * y[t - 1] - 0.92 * y[t - 2] - 0.05 * y[t - 1] ** 3 + 0.15 * X[t - 1, 0]


def fixed(**parameters):
    settings = {"n_units": 20, "leak_rate": 0.8, "alpha": 1e-4, "washout": 10, "feedback": True}
    return EchoStateRegressor(**settings | parameters)


def test_it_equals_a_plain_loop_that_is_taught_and_then_runs_free():
    model = fixed(scale_inputs=False).fit(X[:300], y[:300])

    def step(x, last, u):
        drive = model.feedback_weights_[:, 0] * last + model.input_weights_ @ u + model.bias_
        x = 0.2 * x + 0.8 * np.tanh(drive + model.reservoir_weights_ @ x)
        return x, np.r_[x, last, u]

    x, features = np.zeros(20), []
    for last, u in zip(np.r_[y[:300].mean(), y[:299]], X[:300], strict=True):
        x, row = step(x, last, u)
        features.append(row)
    ridge, expected = Ridge(1e-4).fit(features[10:], y[10:300]), [y[299]]
    for u in X[300:400]:
        x, row = step(x, expected[-1], u)
        expected.append(ridge.predict([row])[0])
    assert_allclose(model.predict(X[300:400]), expected[1:], atol=1e-6)


def test_a_non_linear_resonance_needs_it_and_stays_stable_under_stronger_inputs():
    closed, open_ = (
        EchoStateRegressor(n_units=80, feedback=flag).fit(X[:800], y[:800])
        for flag in (True, False)
    )
    assert closed.score(X[800:], y[800:]) > 0.999 > open_.score(X[800:], y[800:])
    assert np.abs(closed.predict(1.3 * np.tile(X, (10, 1)))).max() < 2 * np.abs(y).max()
    assert np.abs(closed.predict(1e6 * X)).max() < 8 * np.abs(y).max()


@pytest.mark.parametrize("leak_rate", ["auto", 0.5])
def test_noise_and_gaps_in_several_targets(leak_rate):
    clean = np.c_[lfilter([0.2], [1, -0.95], X[:, 0]), 100 + 50 * np.tanh(X[:, 0])]
    rng = np.random.default_rng(1)
    Y = clean + 0.1 * clean.std(axis=0) * rng.normal(size=clean.shape)
    Y[rng.random(Y.shape) < 0.3] = np.nan
    model = EchoStateRegressor(n_units=40, leak_rate=leak_rate, feedback=True).fit(X[:600], Y[:600])
    assert model.score(X[600:], clean[600:]) > 0.9


def test_update_runs_free_or_takes_the_observed_outputs():
    model = fixed().fit(X[:300], y[:300])
    expected = model.predict(X[300:400])
    assert_allclose(
        clone(model).fit(X[:300], y[:300]).update(X[300:350]).predict(X[350:400]), expected[50:]
    )
    taught = clone(model).fit(X[:300], y[:300]).partial_fit(X[300:350], y[300:350])
    assert_array_equal(model.update(X[300:350], y[300:350]).states_, taught.states_)
    with pytest.raises(ValueError, match="predict already"):
        model.generate(X, 5)


def test_pieces_give_one_fit():
    model = fixed(scale_inputs=False, washout=150)
    whole = clone(model).fit(X[:600], y[:600])
    for rows in np.arange(600).reshape(6, -1):
        model.partial_fit(X[rows], y[rows])
    assert_allclose(model.predict(X[600:]), whole.predict(X[600:]), atol=1e-6)


def test_each_sequence_hears_its_own_outputs():
    runs = pd.DataFrame(X, pd.MultiIndex.from_product([list("abc"), range(400)]))
    past = runs.index.get_level_values(1) < 300
    model = fixed(leak_rate="auto", alpha="auto").fit(runs[past], y[past])
    assert_array_equal(model.states_[:, -1], y[299::400])
    assert_allclose(model.predict(runs[~past].loc[["b"]]), model.predict(runs[~past])[100:200])
    assert model.score(runs[~past], y[~past]) > 0.95
    assert echo_state_property(model, runs).holds


def test_it_can_be_searched_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), fixed())
    grid = {"echostateregressor__feedback": [False, True]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2), error_score="raise").fit(X, y)
    assert search.best_params_ == {"echostateregressor__feedback": True}
