"""Training, settings, and scikit-learn's checks."""

import pickle
import subprocess
import sys
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from skreservoir import LatentODEForecaster

quick = partial(LatentODEForecaster, dynamics="mlp", max_iter=3)

ORDER_DEPENDENT = dict.fromkeys(
    ["check_methods_subset_invariance", "check_methods_sample_order_invariance"],
    "Rows without times are the next steps.",
)


@parametrize_with_checks(
    [LatentODEForecaster(max_iter=1)],
    expected_failed_checks=lambda _: ORDER_DEPENDENT,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def weekly(n=70):
    index = pd.date_range("2024-01-01", periods=n)
    noise = np.random.default_rng(0).normal(size=(2, n))
    return pd.Series(50 + 4 * (index.day_of_week < 5) + noise[0] + 0.5 * noise[1].cumsum(), index)


def forecast(**settings):
    y = weekly()
    return quick(**settings).fit(y.index, y).forecast(14)


baseline = cache(forecast)


@pytest.mark.parametrize(
    ("common", "change"),
    [
        ({}, {"latent_dim": 1}),
        ({}, {"hidden_units": 5}),
        ({}, {"encoder": "mlp"}),
        ({}, {"encoder_units": 5}),
        ({}, {"n_members": 1}),
        ({}, {"window": 9}),
        ({}, {"max_iter": 5}),
        ({}, {"batch_size": 4}),
        ({}, {"learning_rate": 0.003}),
        ({}, {"early_stopping": False}),
        ({"max_iter": 30, "step_size": 12.0}, {"method": "euler"}),
        ({"max_iter": 30, "method": "euler"}, {"step_size": 12.0}),
        ({}, {"random_state": 1}),
    ],
    ids=str,
)
def test_each_setting_changes_the_textbook_forecast(common, change):
    assert not np.allclose(baseline(**common), forecast(**common, **change), rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    "setting",
    [
        {"latent_dim": 0},
        {"hidden_units": 10**6},
        {"encoder": "gru"},
        {"encoder_units": 0},
        {"dynamics": None},
        {"n_members": 0},
        {"window": 0},
        {"scaling": "none"},
        {"max_iter": 0},
        {"batch_size": 0},
        {"learning_rate": 0},
        {"method": "rk5"},
        {"step_size": -1},
        {"step_size": 1e-9},
        {"rtol": 0},
        {"device": "cuda:99"},
    ],
    ids=str,
)
def test_a_setting_out_of_range_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        forecast(**setting)


@pytest.mark.parametrize(("before", "after"), [(100, 200), (0, 50), (50, 0)])
def test_a_lasting_jump_is_kept_and_leaves_the_quantiles_in_proportion(before, after):
    y = pd.Series(np.random.default_rng(0).poisson([before] * 200 + [after] * 21))
    quantiles = LatentODEForecaster().fit(None, y).forecast_quantiles(14, quantiles=(0.5, 0.975))
    assert_allclose(quantiles[0.5], after, rtol=0.1, atol=2)
    assert (quantiles[0.975] < 2 * y.max()).all()


@pytest.mark.parametrize("encoder", ["rnn", "mlp"])
def test_the_free_field_learns_a_decay_and_forecasts_new_series(encoder):
    time, starts = np.arange(16.0), np.random.default_rng(0).uniform(-2, 2, 50)
    index = pd.MultiIndex.from_product([range(50), time], names=["run", "time"])
    y = pd.Series(np.outer(starts, np.exp(-time / 10)).ravel(), index)
    model = LatentODEForecaster(
        dynamics="mlp", encoder=encoder, scaling="shared", n_members=1, max_iter=80, method="euler"
    )
    model.fit(y.loc[:39].index, y.loc[:39]).update(y.loc[40:].index, y.loc[40:])
    assert np.std(model.predict(y.loc[40:].index) - y.loc[40:]) < 0.25 * y.std()
    assert np.isfinite(model.sample(3, n_paths=5)).all(axis=None)


def test_a_huge_learning_rate_warns_and_keeps_finite_weights():
    y = weekly()
    with pytest.warns(ConvergenceWarning, match="learning_rate"):
        model = LatentODEForecaster(dynamics="mlp", learning_rate=10).fit(y.index, y)
    assert_allclose(model.forecast(14), y.mean(), atol=4 * y.std())
    assert np.isfinite(model.forecast_quantiles(14)).all(axis=None)


def test_a_warm_start_goes_on_from_the_last_weights():
    y = weekly()
    model = quick(max_iter=25, early_stopping=False, warm_start=True)
    first = model.fit(y.index, y).loss_curve_
    second = model.set_params(max_iter=1).fit(y.index, y).loss_curve_
    assert abs(second[0] - first[-1]) < abs(second[0] - first[0])
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(latent_dim=3).fit(y.index, y)


def test_evaluations_are_counted_and_the_adjoint_trains_alike():
    y = weekly()
    direct, adjoint = (quick(adjoint=flag).fit(y.index, y) for flag in (False, True))
    per_solve = 4 * round(direct.window_ / direct.step_size_)
    assert direct.n_iter_ == len(direct.loss_curve_) == 3
    assert direct.n_forward_evals_ >= 3 * per_solve
    assert direct.n_backward_evals_ == 0
    assert adjoint.n_backward_evals_ >= 3 * per_solve
    assert_allclose(adjoint.loss_curve_, direct.loss_curve_, rtol=1e-4)


def test_the_progress_bar_shows_only_when_asked(capsys):
    forecast()
    assert capsys.readouterr().err == ""
    forecast(verbose=1)
    assert "3/3" in capsys.readouterr().err


def test_torch_s_global_state_is_neither_read_nor_changed():
    with torch.random.fork_rng():
        torch.manual_seed(1)
        before = torch.get_rng_state(), torch.get_default_dtype(), torch.get_num_threads()
        first = forecast(encoder="rnn")
        assert torch.equal(torch.get_rng_state(), before[0])
        assert (torch.get_default_dtype(), torch.get_num_threads()) == before[1:]
        torch.manual_seed(2)
        assert_array_equal(forecast(encoder="rnn"), first)


def test_a_saved_model_opens_without_torch():
    y = weekly()
    code = "import pickle, sys; pickle.load(sys.stdin.buffer); sys.exit('torch' in sys.modules)"
    saved = pickle.dumps(quick().fit(y.index, y))
    assert subprocess.run([sys.executable, "-c", code], input=saved, check=False).returncode == 0
