import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline

from skreservoir import EchoStateRegressor, EchoStateRegressorCV, LatentODEForecaster
from skreservoir.plot import LatentPathDisplay, LossCurveDisplay, ReservoirDisplay, SearchDisplay

X = np.sin(np.arange(80) * 2 * np.pi / 10)[:, None]
y = np.roll(X[:, 0], 2)


def ticks(labels):
    return [label.get_text() for label in labels]


def test_search_cells_hold_the_best_score_over_other_parameters():
    grid = {"alpha": [10.0, "auto", 0.5], "leak_rate": [1.0, 0.2], "n_units": [3, 6]}
    grid = {f"echostateregressor__{name}": values for name, values in grid.items()}
    search = GridSearchCV(
        make_pipeline(EchoStateRegressor()),
        grid,
        cv=TimeSeriesSplit(2),
        scoring=["neg_max_error", "r2"],
        refit="r2",
    ).fit(X, y)
    ax = SearchDisplay.from_estimator(search).ax_
    assert ticks(ax.get_xticklabels()) == ["0.5", "10", "auto"]
    assert ticks(ax.get_yticklabels()) == ["0.2", "1"]
    expected = search.cv_results_["mean_test_r2"].reshape(3, 2, 2).max(axis=2).T[::-1, [2, 0, 1]]
    assert_array_equal(ax.images[0].get_array(), expected)
    column, row = np.add(ax.patches[0].get_xy(), 0.5).astype(int)
    assert expected[row, column] == search.best_score_
    with pytest.raises(ValueError, match="searched parameters"):
        SearchDisplay.from_estimator(search, x="gamma")
    with pytest.raises(ValueError, match="no metric 'mae'"):
        SearchDisplay.from_estimator(search, metric="mae")


def test_search_of_the_cv_estimator():
    search = EchoStateRegressorCV(n_units=5, leak_rates=[0.3, 1], alphas=[0.1, 1, 10]).fit(X, y)
    scores = SearchDisplay.from_estimator(search).scores
    assert scores.shape == (2, 3)
    assert scores.max(axis=None) == search.best_score_


def test_failed_candidates_are_blank_and_a_disaster_does_not_set_the_colours():
    params = [{"alpha": alpha, "leak_rate": 1} for alpha in range(5)]
    results = {"params": params, "mean_test_score": [np.nan, 0.9, 0.8, 0.7, -1e6]}
    ax = SearchDisplay.from_cv_results(results).ax_
    assert len(ax.texts) == 4
    assert ax.images[0].get_clim()[0] > 0


def test_reservoir_states_are_those_that_the_readout_sees():
    model = EchoStateRegressor(n_units=7, include_inputs=False).fit(X[:60], y[:60])
    states = ReservoirDisplay.from_estimator(model, X[60:]).states
    assert_allclose(states @ model.coef_ + model.intercept_, model.predict(X[60:]))


@pytest.fixture(scope="module")
def latent_ode():
    noisy = y + np.random.default_rng(0).normal(0, 0.05, len(y))
    return LatentODEForecaster(season_length=10, max_iter=12).fit(None, noisy)


def test_the_latent_path_follows_the_drawn_field(latent_ode):
    display = LatentPathDisplay.from_estimator(latent_ode, pd.Index(np.linspace(80, 90, 101)))
    assert display.ax_.get_xlabel() == latent_ode.latent_names_[0]
    grid, field = display.grid.reshape(-1, 2), display.field.reshape(-1, 2)
    nearest = np.linalg.norm(display.path[:-1, None] - grid, axis=-1).argmin(axis=1)
    velocity = np.diff(display.path, axis=0) / 0.1
    assert_allclose(field[nearest], velocity, atol=0.15 * np.abs(velocity).max())
    with pytest.raises(ValueError, match="dims"):
        LatentPathDisplay.from_estimator(latent_ode, pd.Index([80.0, 81]), dims=(0, 0))


def test_a_state_of_one_coordinate_is_drawn_against_its_rate():
    decay = pd.Series(np.exp(-np.arange(40) / 10))
    model = LatentODEForecaster(dynamics="neural", latent_dim=1).fit(None, decay)
    state, rate = LatentPathDisplay.from_estimator(model, pd.Index(np.arange(20.0))).path.T
    assert_allclose(rate, -state / 10, atol=1e-3)


def test_loss_curves_span_the_training():
    latent_ode = LatentODEForecaster(dynamics="mlp", max_iter=12).fit(None, y)
    training, held_out = LossCurveDisplay.from_estimator(latent_ode).ax_.lines
    assert_array_equal(training.get_ydata(), latent_ode.loss_curve_)
    assert_array_equal(held_out.get_xdata()[[0, -1]], [0, latent_ode.n_iter_])
    assert LossCurveDisplay([100, 1, 0.1]).plot().ax_.get_yscale() == "log"


def test_a_model_of_another_kind_is_refused():
    ridge = Ridge().fit(X, y)
    with pytest.raises(ValueError, match="no state for each row"):
        ReservoirDisplay.from_estimator(ridge, X)
    with pytest.raises(ValueError, match="no latent path"):
        LatentPathDisplay.from_estimator(ridge, X)
    with pytest.raises(ValueError, match="no gradient steps"):
        LossCurveDisplay.from_estimator(ridge)
