import inspect
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

from skreservoir import EchoStateRegressor, EchoStateRegressorCV

X = np.random.default_rng(0).normal(size=(240, 2))
y = np.roll(X[:, 0], 2) + 0.3 * X[:, 0] * X[:, 1]
GRID = {"leak_rate": [0.3, 1.0], "alpha": [1e-3, 1.0]}
PLURALS = {
    "leak_rate": "leak_rates",
    "alpha": "alphas",
    "spectral_radius": "spectral_radii",
    "input_scaling": "input_scalings",
}


def assert_same_search(X, y, grid=GRID, cv=None, scoring=None, fixed=None, **fit_params):
    fixed = {"n_units": 20} | (fixed or {})
    options = {"cv": cv or TimeSeriesSplit(3), "scoring": scoring}
    lists = {PLURALS[name]: values for name, values in grid.items()}
    ours = EchoStateRegressorCV(**lists, **options, **fixed).fit(X, y, **fit_params)
    plain = GridSearchCV(EchoStateRegressor(**fixed), grid, error_score="raise", **options)
    plain.fit(X, y, **fit_params)
    for key, expected in plain.cv_results_.items():
        if key.endswith("test_score") or key.startswith("param_"):
            assert_allclose(ours.cv_results_[key], expected, rtol=1e-7)
    assert plain.best_params_.items() <= ours.best_params_.items()
    assert ours.best_index_ == plain.best_index_
    assert ours.best_score_ == pytest.approx(plain.best_score_)
    assert_array_equal(ours.predict(X), plain.predict(X))


def test_scores_equal_grid_search_over_all_four_settings():
    assert_same_search(X, y, GRID | {"spectral_radius": [0.5, 0.9], "input_scaling": [0.1, 1]})


@pytest.mark.parametrize("alphas", [np.logspace(-4, 2, 17), [0, 1e-20, 1.0]])
def test_scores_equal_grid_search_through_one_decomposition(alphas):
    assert_same_search(X, y, {"leak_rate": [1.0], "alpha": alphas}, TimeSeriesSplit(2))


def by_the_weights(model, X, y):
    return -np.abs(model.coef_).sum() - np.abs(model.predict(X[:5]) - y[:5]).sum() - model.alpha_


@pytest.mark.parametrize("scoring", ["neg_root_mean_squared_error", by_the_weights])
def test_any_scorer_and_splitter(scoring):
    assert_same_search(X, np.c_[y, X[:, 1]], cv=KFold(2), scoring=scoring)


def test_fixed_settings_and_missing_targets_reach_every_fold():
    Y = np.c_[y, X[:, 1]]
    Y[::5, 0] = np.nan
    fixed = {"n_layers": 2, "squared_states": True, "state_noise": 0.01, "start": "fresh"}
    assert_same_search(X, Y, fixed=fixed | {"forgetting": 0.99, "random_state": 3})


@pytest.mark.parametrize("scoring", ["r2", None])
def test_weights_reach_the_readout_and_the_scorer(scoring):
    weights = 1.0 + np.arange(240) % 3
    options = {"n_units": 20, "cv": [(np.arange(200), np.arange(200, 240))], "scoring": scoring}
    search = EchoStateRegressorCV(**options).fit(X, y, weights)
    plain = EchoStateRegressor(n_units=20, **search.best_params_)
    expected = plain.fit(X[:200], y[:200], weights[:200]).score(X[200:], y[200:], weights[200:])
    assert search.best_score_ == pytest.approx(expected)


def test_whole_sequences_can_be_held_out():
    index = pd.MultiIndex.from_product([list("abcd"), pd.date_range("2024", periods=60)])
    groups = index.get_level_values(0)
    assert_same_search(pd.DataFrame(X, index), pd.Series(y, index), cv=GroupKFold(2), groups=groups)


def test_with_feedback_each_alpha_is_scored_in_its_own_loop():
    assert_same_search(X, y, fixed={"feedback": True})


def test_the_default_grid_covers_a_slow_linear_plant():
    u = np.random.default_rng(0).normal(size=(2000, 1))
    level = lfilter([1], [1, -0.99], u[:, 0])
    search = EchoStateRegressorCV(n_units=20, cv=2).fit(u[:1500], level[:1500])
    assert search.score(u[1500:], level[1500:]) > 0.99


def test_jobs_and_a_pickle_change_nothing():
    one = EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20, cv=2).fit(X, y)
    two = pickle.loads(
        pickle.dumps(
            EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20, cv=2, n_jobs=2).fit(X, y)
        )
    )
    before = joblib.hash(two)
    assert_array_equal(one.cv_results_["mean_test_score"], two.cv_results_["mean_test_score"])
    assert_array_equal(one.predict(X), two.predict(X))
    assert joblib.hash(two) == before


def test_the_default_splitter_looks_only_forward_and_needs_just_ten_rows():
    default = EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20).fit(X, y)
    explicit = EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20, cv=TimeSeriesSplit()).fit(
        X, y
    )
    assert default.best_score_ == explicit.best_score_
    assert np.isfinite(
        EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20).fit(X[:10], y[:10]).best_score_
    )


def test_the_best_estimator_goes_on_learning():
    search = EchoStateRegressorCV(leak_rates=[0.3, 1.0], n_units=20, cv=2).fit(X[:200], y[:200])
    plain = EchoStateRegressor(n_units=20, **search.best_params_).fit(X[:200], y[:200])
    models = [each.partial_fit(X[200:], y[200:]) for each in (search.best_estimator_, plain)]
    assert_array_equal(*(model.predict(X) for model in models))


@pytest.mark.parametrize("name", PLURALS.values())
@pytest.mark.parametrize("values", [[], [-1.0], ["auto"], 0.5])
def test_a_wrong_list_is_named(name, values):
    with pytest.raises(ValueError, match=name):
        EchoStateRegressorCV(**{name: values}).fit(X, y)


def test_the_twins_share_their_other_parameters_and_defaults():
    plain, search = (
        dict(inspect.signature(cls).parameters)
        for cls in (EchoStateRegressor, EchoStateRegressorCV)
    )
    assert all(search[name] == plain[name] for name in plain.keys() - PLURALS.keys())


def test_folds_without_observations_are_left_out():
    inputs = np.random.default_rng(0).normal(size=(120, 1))
    target, middle = np.roll(inputs[:, 0], 1), (np.arange(120) >= 25) & (np.arange(120) < 100)
    search = EchoStateRegressorCV(n_units=10, cv=list(TimeSeriesSplit(5).split(inputs))[1:-1])
    expected = search.fit(inputs, target, middle).cv_results_["mean_test_score"]
    for data in ([np.where(middle, target, np.nan)], [target, middle]):
        search.set_params(cv=5).fit(inputs, *data)
        assert search.n_splits_ == 3
        assert_allclose(search.cv_results_["mean_test_score"], expected)
    with pytest.raises(ValueError, match="No fold"):
        search.fit(inputs, np.where(np.arange(120) < 100, np.nan, target))
