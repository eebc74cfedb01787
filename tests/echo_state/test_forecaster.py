"""EchoStateForecaster: its contract, its parameters, and what its direct strategy learns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import parametrize_with_checks

from skreservoir import EchoStateForecaster
from skreservoir._echo_state.forecaster.direct import model as direct_model
from tests.forecasting.series import fit, promoted, shops, weekly, weekly_signal

ORDER_DEPENDENT = dict.fromkeys(
    ["check_methods_subset_invariance", "check_methods_sample_order_invariance"],
    "Rows without times are consecutive steps.",
)


@parametrize_with_checks([EchoStateForecaster()], expected_failed_checks=lambda _: ORDER_DEPENDENT)
def test_sklearn_checks(estimator, check):
    check(estimator)


def panel_of(values, freq="D"):
    times = pd.date_range("2020-01-01", periods=values.shape[1], freq=freq)
    return pd.Series(values.ravel(), pd.MultiIndex.from_product([range(len(values)), times]))


@pytest.fixture(scope="module")
def default_forecast():
    return fit(EchoStateForecaster(), weekly(60, noise=8)).forecast(7)


@pytest.mark.parametrize(
    "setting",
    [
        {"strategy": "recursive"},
        {"season_length": 5},
        {"n_units": 0},
        {"n_units": 7},
        {"leak_rate": 0.1},
        {"alpha": 0.1},
        {"alpha": 0},
        {"spectral_radius": 0.2},
        {"input_scaling": 2.0},
        {"bias_scaling": 0.0},
        {"n_layers": 2},
        {"reservoir_weights": "ring"},
        {"input_weights": "sign"},
        {"activation": "relu"},
        {"leak_inside": True},
        {"squared_states": True},
        {"random_state": 1},
    ],
    ids=str,
)
def test_each_setting_changes_the_forecast_of_a_short_series(default_forecast, setting):
    forecast = fit(EchoStateForecaster(**setting), weekly(60, noise=8)).forecast(7)
    assert 1e-3 < np.abs(forecast - default_forecast).max() < 100


@pytest.mark.parametrize(
    "setting",
    [
        {"strategy": "both"},
        {"n_units": -1},
        {"n_units": 10**6},
        {"n_units": 0, "strategy": "recursive"},
        {"leak_rate": 0},
        {"leak_rate": [0.5, 0.5], "n_units": 10},
        {"alpha": -1},
        {"input_scaling": "large"},
        {"input_weights": np.ones((48, 1))},
        {"n_jobs": 1.5},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fit(EchoStateForecaster(**setting), weekly())


def test_a_larger_alpha_stays_closer_to_the_smoothers():
    y = weekly(60, noise=8)
    *forecasts, plain = (
        fit(EchoStateForecaster(alpha=alpha), y).forecast(7) for alpha in (0.1, 10, 1000, 1e12)
    )
    distances = [np.abs(forecast - plain).mean() for forecast in forecasts]
    assert distances[0] > 2 * distances[1] > 4 * distances[2]


def test_results_do_not_depend_on_n_jobs(monkeypatch):
    monkeypatch.setattr(direct_model, "_SHARD_ROWS", 5000)
    y = panel_of(np.random.default_rng(0).gamma(9, size=(60, 200)))
    one, two = (fit(EchoStateForecaster(n_jobs=n), y).forecast_quantiles(5) for n in (1, 2))
    assert_array_equal(one, two)


def test_the_model_does_not_grow_with_the_panel():
    small, large = (
        fit(EchoStateForecaster(), panel_of(np.random.default_rng(0).gamma(9, size=(n, 30))))
        for n in (3, 300)
    )
    sizes = [len(pickle.dumps(model.model_)) for model in (small, large)]
    assert sizes[1] < 1.05 * sizes[0]


def test_a_panel_learns_what_its_series_cannot_tell_alone():
    steps = np.random.default_rng(0).normal(0.5, 1, size=(400, 22))
    values = 100 + steps.cumsum(axis=1)
    y = panel_of(values[:, :16], "YS")
    errors = [
        np.abs(fit(EchoStateForecaster(alpha=alpha), y).forecast(6) - values[:, 16:].ravel()).mean()
        for alpha in ("auto", 1e12)
    ]
    assert errors[0] < 0.96 * errors[1]


def test_a_new_series_takes_the_profile_of_its_panel():
    rng = np.random.default_rng(0)
    year = 100 * rng.uniform(0.7, 1.3, 12)
    y = panel_of(np.resize(year, 48) * rng.normal(1, 0.05, (20, 48)), "MS")
    new = pd.concat({99: pd.Series(2 * year[:6], y[0].index[:6])})
    forecast = fit(EchoStateForecaster(), y).update(new.index, new).forecast(6)
    assert_allclose(forecast[99], 2 * year[6:], rtol=0.1)


def test_a_series_with_its_own_period_keeps_it_in_a_panel():
    rng = np.random.default_rng(0)
    values = np.array([np.resize(rng.uniform(10, 20, n), 154) for n in (7, 7, 7, 7, 9)])
    y = panel_of(values[:, :140] + rng.normal(0, 0.3, (5, 140)))
    forecast = fit(EchoStateForecaster(season_length=7), y).forecast(14)
    assert_allclose(forecast, values[:, 140:].ravel(), atol=1.2)


def test_a_working_week_is_a_season_without_proof():
    days = pd.bdate_range("2024-01-01", periods=40)
    y = pd.Series(np.random.default_rng(3).normal(100, 10, 40), days)
    model = fit(EchoStateForecaster(), y)
    assert model.season_lengths_ == (5,)
    assert_allclose(model.forecast(5), y.mean(), atol=5)


def test_a_short_line_continues():
    forecast = EchoStateForecaster().fit(None, 3 + 2 * np.arange(20)).forecast(10)
    assert_allclose(forecast, 3 + 2 * np.arange(20, 30), atol=0.05)


def test_regressors_that_the_season_explains_do_no_harm():
    y = weekly(28, noise=8)
    X = pd.DataFrame({"weekday": y.index.day_of_week, "week": y.index.day // 7}, y.index)
    model = EchoStateForecaster(leak_rate=0.3).fit(X[:21], y[:21])
    assert np.abs(model.predict(X[21:]) - weekly_signal(y.index[21:])).mean() < 8


def test_pay_days_are_found():
    y = weekly(540, noise=2)
    rise = 15 * y.index.is_month_end
    forecast = fit(EchoStateForecaster(), (y + rise)[:480]).forecast(60)
    assert_allclose(forecast, (weekly_signal(y.index) + rise)[480:], atol=3)


def test_the_reservoir_learns_a_bent_and_delayed_response():
    rng = np.random.default_rng(0)
    y = weekly(640)
    X = pd.DataFrame({"temperature": rng.uniform(-2, 2, 640)}, y.index)
    y += 4 * X["temperature"] ** 2 + 3 * X["temperature"].shift(fill_value=0)
    errors = [
        (EchoStateForecaster(n_units=n).fit(X[:600], y[:600]).predict(X[600:]) - y[600:]).abs()
        for n in ("auto", 0)
    ]
    assert errors[0].mean() < 1.5 < 4 < errors[1].mean()


def test_each_series_keeps_its_own_response():
    (Xa, ya), (Xb, yb) = promoted(seed=0), promoted(seed=5)
    yb = yb - 20 * Xb["promotion"]
    X, y = pd.concat({"a": Xa, "b": Xb}), pd.concat({"a": ya, "b": yb})
    past = X.index.get_level_values(1) < Xa.index[140]
    assert_allclose(
        EchoStateForecaster().fit(X[past], y[past]).predict(X[~past]), y[~past], atol=2.5
    )


def test_fitted_values_answer_to_the_regressors_that_are_given():
    X, y = promoted()
    model = EchoStateForecaster().fit(X, y)
    rise = model.predict(X) - model.predict(X.assign(promotion=False))
    assert_allclose(rise, 10 * X["promotion"], atol=1)


def test_a_long_series_is_fitted_block_by_block():
    y = weekly(5000)
    model = fit(EchoStateForecaster(), y)
    fitted = model.predict(y.index)
    assert np.abs(fitted - weekly_signal(y.index))[7:].mean() < 0.3
    rows = [0, 903, 904, 2951, 2952, 4999]
    assert_allclose(model.predict(y.index[rows]), fitted[rows], rtol=1e-9)


def test_distant_times_keep_the_size_and_phase_of_the_series():
    y = pd.Series(weekly(200, noise=3).to_numpy(), pd.RangeIndex(200, name="step"))
    model, times = fit(EchoStateForecaster(), y), pd.Index([700, 999_999], name="step")
    assert_allclose(model.predict(times), 112, atol=10)
    assert (np.diff(model.predict_quantiles(times)) > 0).all()


def test_a_series_without_any_sale_does_not_disturb_its_panel():
    y = pd.concat([shops(), pd.concat({"d": 0 * weekly()}, names=["shop"])])
    forecast = fit(EchoStateForecaster(), y).forecast(7)
    assert (forecast["d"] == 0).all()
    assert_allclose(forecast["a"], weekly_signal(forecast["a"].index), atol=2)


@pytest.mark.parametrize("n_unobserved", [0, 3])
def test_the_level_does_not_follow_a_regressor_with_a_lasting_effect(n_unobserved):
    y = weekly(207)
    X = pd.DataFrame({"rain": np.random.default_rng(0).normal(size=207)}, y.index)
    y += 5 * X["rain"].shift(fill_value=0)
    y.iloc[200 - n_unobserved :] = np.nan
    model = EchoStateForecaster().fit(X[:200], y[:200])
    dry, wet = (model.explain(7, X[200:].assign(rain=rain)) for rain in (-2.0, 2.0))
    assert (wet["rain"] - dry["rain"]).mean() > 10
    assert_allclose(wet.drop(columns="rain"), dry.drop(columns="rain"), atol=0.01)
