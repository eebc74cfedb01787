"""The regressor as a scikit-learn estimator: its equations, its laws and awkward input."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

from skreservoir import EchoStateRegressor, EchoStateRegressorCV
from skreservoir.exceptions import EchoStateWarning, SkippedRowsWarning


def task(n_rows=300, seed=0):
    X = np.random.default_rng(seed).normal(size=(n_rows, 2))
    return X, np.roll(X[:, 0], 2) + 0.3 * X[:, 0] * X[:, 1]


def small(**parameters):
    return EchoStateRegressor(**{"n_units": 30} | parameters)


def order_dependent(estimator):
    return {
        "check_methods_subset_invariance": "a row's prediction depends on the rows before it",
        "check_methods_sample_order_invariance": "rows are time steps",
        "check_sample_weight_equivalence_on_dense_data": "it shuffles and repeats rows",
    }


@parametrize_with_checks(
    [
        small(n_units=32),
        small(leak_rate=0.5, feedback=True),
        EchoStateRegressorCV(n_units=10, leak_rates=[1.0], alphas=[0.1, 10.0]),
    ],
    expected_failed_checks=order_dependent,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_weights_equal_repeated_rows_once_their_order_does_not_matter():
    memoryless = small(leak_rate=1, spectral_radius=0, washout=0, scale_inputs=False, alpha=1.0)
    check_sample_weight_equivalence_on_dense_data("EchoStateRegressor", memoryless)


def test_it_equals_a_plain_loop_and_ridge():
    X, y = task()
    X, y = 50 * X + 7, np.c_[y, 100 + X[:, 1]]
    weights = np.random.default_rng(1).random(250)
    model = small(leak_rate=0.4, alpha=0.01, washout=15).fit(X[:250], y[:250], weights)

    x, features = np.zeros(30), []
    for u in StandardScaler().fit(X[:250]).transform(X):
        drive = model.input_weights_ @ u + model.reservoir_weights_ @ x + model.bias_
        x = 0.6 * x + 0.4 * np.tanh(drive)
        features.append(np.r_[x, u])
    ridge = Ridge(0.01).fit(features[15:250], y[15:250], weights[15:])
    assert_allclose(model.coef_, ridge.coef_, atol=1e-8)
    assert_allclose(model.intercept_, ridge.intercept_, atol=1e-8)
    assert_allclose(model.predict(X[250:]), ridge.predict(features[250:]), atol=1e-8)


def test_the_tutorial_recipe_is_reachable():
    series = 0.9 * np.sin(np.linspace(0, 16 * np.pi, 1600))[:960, None]
    model = EchoStateRegressor(
        n_units=150,
        leak_rate=0.02,
        leak_inside=True,
        input_weights="sign",
        input_scaling=0.1,
        reservoir_weights="dense",
        bias_scaling=0,
        washout=0,
        scale_inputs=False,
        include_inputs=False,
        fit_intercept=False,
        alpha=0.1,
    ).fit(series[:-1], series[1:])
    W, W_in = model.reservoir_weights_, model.input_weights_
    assert set(W_in.ravel()) == {-0.1, 0.1}
    assert W.all()

    def step(x, u):
        return np.tanh(0.98 * x + 0.02 * (W_in @ u + W @ x))

    states = [np.zeros(150)]
    for u in series[:-1]:
        states.append(step(states[-1], u))
    coef = Ridge(0.1, fit_intercept=False).fit(states[1:], series[1:, 0]).coef_
    x, expected = states[-1], [series[-1]]
    for _ in range(100):
        x = step(x, expected[-1])
        expected.append([coef @ x])
    assert_allclose(model.generate(series[-1:], 100), expected[1:], atol=1e-8)


def test_results_repeat_and_predict_changes_nothing():
    X, y = task()
    model = small().fit(X, y)
    before, expected = joblib.hash(model), model.predict(X)
    with ThreadPoolExecutor(3) as pool:
        for prediction in pool.map(model.predict, [X] * 6):
            assert_array_equal(prediction, expected)
    assert joblib.hash(model) == before
    assert_array_equal(clone(model).fit(X, y).predict(X), expected)
    other = pd.DataFrame(np.c_[X, X][:50], columns=list("abcd"))
    assert joblib.hash(small().fit(other, other).fit(X, y)) == before


def test_another_process_gives_the_same_numbers():
    X, y = task()
    model = small().fit(X, y)
    code = (
        "import pickle, sys; model, X, y = pickle.load(sys.stdin.buffer); "
        "pickle.dump([model.predict(X), model.fit(X, y).predict(X)], sys.stdout.buffer)"
    )
    command = [sys.executable, "-c", code]
    run = subprocess.run(
        command, input=pickle.dumps((model, X, y)), capture_output=True, check=True
    )
    assert_array_equal(pickle.loads(run.stdout), [model.predict(X)] * 2)


def test_the_first_prediction_is_as_good_as_later_ones():
    wave = np.sin(2 * np.pi * np.arange(200) / 7)
    model = EchoStateRegressor().fit(wave[:150, None], wave[1:151])
    assert model.predict(wave[150:151, None]).shape == (1,)
    assert_allclose(model.predict(wave[150:-1, None]), wave[151:], atol=1e-4)


def test_a_free_run_stays_in_phase_and_a_short_one_starts_a_long_one():
    series = np.tile(np.arange(1.0, 8), 8)
    model = EchoStateRegressor().fit(series[:-1, None], series[1:])
    run = model.generate(series[-1:, None], 14)
    assert_allclose(run, series[:14], atol=0.1)
    assert_array_equal(model.generate(series[-1:, None], 5), run[:5])


def test_a_slow_sine_runs_free_for_any_seed():
    wave = 0.9 * np.sin(np.linspace(0, 16 * np.pi, 1600))[:, None]
    for seed in range(20):
        model = EchoStateRegressor(random_state=seed).fit(wave[:959], wave[1:960])
        assert_allclose(model.generate(wave[959:960], 640), wave[960:], atol=2e-3)


def test_a_prediction_does_not_depend_on_later_rows():
    X, y = task()
    model = small().fit(X[:200], y[:200])
    changed = np.r_[X[200:250], 99 * X[250:]]
    assert_array_equal(model.predict(changed)[:50], model.predict(X[200:])[:50])


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize(
    ("wrapped", "sees_dates"),
    [
        (small(), True),
        (make_pipeline(StandardScaler(), small()), False),
        (make_pipeline(StandardScaler(), small()).set_output(transform="pandas"), True),
        (TransformedTargetRegressor(small(), transformer=StandardScaler()), True),
    ],
)
def test_wrappers_score_like_the_bare_model_on_arrays(wrapped, sees_dates, scoring, gap, recwarn):
    X, y = task(120)
    dates, cv = pd.date_range("2024", periods=120), TimeSeriesSplit(2, gap=gap)
    frame, series = pd.DataFrame(X, dates, ["a", "b"]), pd.Series(y, dates)
    scores = cross_val_score(wrapped, frame, series, cv=cv, scoring=scoring, error_score="raise")
    for score, (train, test) in zip(scores, cv.split(X), strict=True):
        pair = y[test], small().fit(X[train], y[train]).predict(X[test])
        assert score == pytest.approx(-mean_absolute_error(*pair) if scoring else r2_score(*pair))
    expected = {SkippedRowsWarning} if gap and sees_dates else set()
    assert {warning.category for warning in recwarn} == expected


CHANGED_AND_WRONG = {
    "n_units": (31, [0, 2.5, 10**9]),
    "leak_rate": (0.5, [0, 1.1, np.nan, [0.5, 0.5], np.zeros(30), "fast"]),
    "spectral_radius": (0.5, [-1, np.inf]),
    "input_scaling": ([0.25, 1.0], [-1, [1, 2, 3], [1, np.nan]]),
    "bias_scaling": (0.0, [-1]),
    "alpha": (3.0, [-1, "best"]),
    "feedback": (True, ["yes"]),
    "washout": (0, [-1, 300]),
    "n_layers": (2, [0, 1000]),
    "reservoir_weights": ("ring", ["web", np.eye(3), np.full((30, 30), np.nan)]),
    "input_weights": ("sign", ["normal", np.ones((2, 30))]),
    "activation": ("relu", ["sigmoid"]),
    "leak_inside": (True, ["yes"]),
    "scale_inputs": (False, ["yes"]),
    "include_inputs": (False, ["yes"]),
    "squared_states": (True, ["yes"]),
    "state_noise": (0.01, [-1]),
    "fit_intercept": (False, ["yes"]),
    "forgetting": (0.99, [0, 1.1]),
    "solver": ("cholesky", ["svd"]),
    "start": ("fresh", ["zero"]),
    "random_state": (1, [-1]),
}


@pytest.mark.parametrize("name", EchoStateRegressor().get_params())
def test_each_parameter_matters_and_a_wrong_value_is_named_and_harmless(name):
    X, y = task()
    changed, wrong_values = CHANGED_AND_WRONG[name]
    # A penalty this small on nearly linear states is where the solvers part.
    extra = {"alpha": 0, "input_scaling": 1e-4} if name == "solver" else {}
    model = small(leak_rate=0.8, **extra).fit(X, y)
    expected = model.predict(X)
    other = clone(model).set_params(**{name: changed}).fit(X, y).predict(X)
    assert np.abs(other - expected).max() > 1e-3
    for value in wrong_values:
        with pytest.raises(ValueError, match=name):
            model.set_params(**{name: value}).fit(2 * X, y)
        assert_array_equal(model.predict(X), expected)


def test_there_is_no_spike_in_error_where_units_equal_rows():
    X, _ = task(260)
    y = X[:, 0] + np.random.default_rng(1).normal(0, 0.3, 260)
    for n_units in [*range(1, 11), *range(48, 64), 200]:
        model = EchoStateRegressor(n_units=n_units, random_state=n_units).fit(X[:60], y[:60])
        assert model.score(X[60:], y[60:]) > 0.8


def test_ten_unscaled_rows_are_enough():
    X, _ = task(60)
    X = 1e4 * X[:, :1] + 3e5
    y = 2 * X[:, 0] + np.random.default_rng(1).normal(0, 2e3, 60)
    assert EchoStateRegressor().fit(X[:10], y[:10]).score(X[10:], y[10:]) > 0.7


@pytest.mark.parametrize("alpha", ["auto", 0])
def test_constant_and_duplicate_columns_do_no_harm(alpha):
    X, y = task(600)
    X = np.c_[X, X[:, 0], np.full(600, 0.1), np.zeros(600)]
    assert small(n_units=60, alpha=alpha).fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.85


@pytest.mark.parametrize("constant", [0.0, 0.1])
def test_a_column_that_was_constant_in_training_has_no_effect(constant):
    X, y = task()
    X = np.c_[X, np.full(300, constant)]
    model = small().fit(X[:200], y[:200])
    assert_array_equal(model.predict(X[200:] + np.array([0, 0, 5000])), model.predict(X[200:]))


@pytest.mark.parametrize("whole", [np.arange(550.0), np.full(550, 0.1), np.zeros(550)])
def test_a_line_and_a_constant_continue(whole):
    model = EchoStateRegressor().fit(whole[:499, None], whole[1:500])
    assert_allclose(model.predict(whole[499:-1, None]), whole[500:], rtol=1e-4)
    assert_allclose(model.generate(whole[499:500, None], 50), whole[500:], rtol=1e-3)


@pytest.mark.parametrize(("factor", "offset"), [(1e9, 0), (1e-9, 0), (1, 1e8)])
def test_the_units_of_x_and_y_do_not_matter(factor, offset):
    X, y = task()
    moved = small().fit(X * factor + offset, y * factor + offset).predict(X * factor + offset)
    assert_allclose((moved - offset) / factor, small().fit(X, y).predict(X), atol=1e-5)


@pytest.mark.parametrize("dtype", ["int64", "float32", "Int64", "Float64", "int64[pyarrow]"])
def test_dtypes_do_not_matter(dtype):
    X, y = task()
    X, y = np.c_[np.rint(10 * X[:, 0]), X[:, 1] > 0], np.rint(10 * y)
    frame = pd.DataFrame(X, columns=["count", "flag"]).astype({"count": dtype, "flag": bool})
    prediction = small().fit(frame, pd.Series(y).astype(dtype)).predict(frame)
    assert_allclose(prediction, small().fit(X, y).predict(X), atol=1e-5)


def test_predictions_are_float32_only_if_x_and_y_both_are():
    X, y = task()
    X = X.astype(np.float32)
    assert small().fit(X, y.astype(np.float32)).predict(X).dtype == np.float32
    assert small().fit(X, y).predict(X).dtype == np.float64


def test_a_long_free_run_from_few_noisy_rows_stays_of_their_size():
    for seed in range(5):
        series = np.random.default_rng(seed).normal(100, 10, (20, 1))
        run = EchoStateRegressor().fit(series[:-1], series[1:]).generate(series[-1:], 1000)
        assert np.abs(run).max() < 400


def test_each_target_learns_from_all_of_its_own_observations():
    X, y = task()
    Y = np.c_[y, X[:, 1] ** 2]
    Y[np.random.default_rng(1).random(Y.shape) < 0.3] = Y[:3] = Y[-3:] = np.nan
    model, scores = small(leak_rate=1.0, alpha="evidence").fit(X, Y), []
    for target, prediction in zip(Y.T, model.predict(X).T, strict=True):
        seen = ~np.isnan(target)
        alone = clone(model).fit(X, np.nan_to_num(target), sample_weight=seen)
        assert_allclose(prediction, alone.predict(X), atol=1e-8)
        scores.append(r2_score(target[seen], prediction[seen]))
    assert model.score(X, Y) == pytest.approx(np.mean(scores))


def test_bad_data_is_refused_and_leaves_the_model_as_it_was():
    X, y = task()
    X, y = pd.DataFrame(X, columns=["a", "b"]), pd.Series(y)
    model = small().fit(X, y)
    before = joblib.hash(model)
    for call, arguments, message in [
        (model.fit, (X.mask(X > 2), y), "NaN"),
        (model.fit, (X.mask(X > 2, np.inf).to_numpy(), y), "infinity"),
        (model.fit, (X, y.mask(y > 2, np.inf).to_numpy()), "infinity"),
        (model.fit, (X, np.c_[y, y * np.nan]), "no observation"),
        (model.fit, (X, y.set_axis(y.index + 1)), "index"),
        (model.fit, (X, y.to_numpy()[1:]), "inconsistent"),
        (model.fit, (X.assign(shop="north"), y), "shop.*OneHotEncoder"),
        (model.fit, (X, y, -np.ones(300)), "sample_weight"),
        (model.partial_fit, (X, np.c_[y, y]), "2 target"),
        (model.update, (X.mask(X > 2),), "NaN"),
        (model.predict, (X[["b", "a"]],), "same order"),
        (model.predict, (X[["a"]],), "missing"),
        (model.generate, (X, 5), "as many targets as columns"),
        (model.generate, (X, 10**12), "n_steps"),
    ]:
        with pytest.raises(ValueError, match=message):
            call(*arguments)
        assert joblib.hash(model) == before


def test_a_readout_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="limit of 25,000"):
        EchoStateRegressor(n_units=15_000, squared_states=True).fit(*task())


def test_a_reservoir_that_keeps_its_start_says_so():
    X, y = task()
    with pytest.warns(EchoStateWarning, match="spectral_radius"):
        small(spectral_radius=3.0, leak_rate=1.0).fit(X, y)
    with pytest.warns(EchoStateWarning), pytest.raises(ValueError, match="overflowed"):
        small(spectral_radius=30.0, activation="identity").fit(X, y)
