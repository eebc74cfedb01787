"""State, and life inside scikit-learn."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.forecasting.series import fit, promoted, weekly, weekly_signal


@pytest.fixture(scope="module")
def fitted(make_quick):
    X, y = promoted()
    return make_quick().fit(X[:140], y[:140]), X, y


def test_asking_changes_nothing(fitted):
    model, X, _ = fitted
    before, first = joblib.hash(model), model.predict(X[130:])
    model.forecast_quantiles(14, X[140:])
    pd.testing.assert_frame_equal(model.sample(5, X[140:], 4), model.sample(5, X[140:], 4))
    assert_array_equal(model.predict(X[130:]), first)
    assert joblib.hash(model) == before


def test_a_refit_and_a_clone_forget_the_earlier_fit(fitted, make_quick):
    model, X, y = fitted
    refitted = fit(make_quick(), weekly(30, 5)).fit(X[:140], y[:140])
    for other in (refitted, clone(model).fit(X[:140], y[:140])):
        assert_array_equal(other.predict(X[140:]), model.predict(X[140:]))


def test_threads_predict_the_same(fitted):
    model, X, _ = fitted
    parts = [X[start:] for start in range(130, 146)]
    with ThreadPoolExecutor(4) as pool:
        for part, result in zip(parts, pool.map(model.predict, parts), strict=True):
            assert_array_equal(result, model.predict(part))


def test_worker_processes_score_the_same(make_quick):
    y = weekly()
    scores = [
        cross_val_score(make_quick(), y.index, y, cv=TimeSeriesSplit(2, test_size=7), n_jobs=n_jobs)
        for n_jobs in (1, 2)
    ]
    assert_allclose(*scores, rtol=1e-6)


def test_the_first_step_of_a_wave_is_as_good_as_later_ones(make):
    y = pd.Series(np.sin(2 * np.pi * np.arange(164) / 7), pd.date_range("2024-01-01", periods=164))
    model = fit(make(), y[:150])
    assert model.predict(y.index[150:151]).shape == (1,)
    assert_allclose(model.predict(y.index[150:]), y[150:], atol=0.02)


def test_a_counting_pattern_continues_in_phase(make):
    model = make().fit(None, np.tile(np.arange(1, 8), 8))
    assert_allclose(model.forecast(14), np.tile(np.arange(1, 8), 2), atol=0.1)
    assert_allclose(model.forecast(5), model.forecast(14)[:5], rtol=1e-9)


def test_values_after_the_cutoff_do_not_reach_the_forecast(make_quick):
    y = weekly()
    other = y.where(y.index < y.index[70], 1e6)
    folds = [(np.arange(70), np.arange(70, 84))]
    models = [
        cross_validate(make_quick(), y.index, target, cv=folds, return_estimator=True)["estimator"]
        for target in (y, other)
    ]
    assert_array_equal(models[0][0].forecast(14), models[1][0].forecast(14))


WRAPPERS = {
    "bare": lambda model: model,
    "scaler": lambda model: make_pipeline(StandardScaler(), model),
    "pandas": lambda model: make_pipeline(StandardScaler().set_output(transform="pandas"), model),
    "target": lambda model: TransformedTargetRegressor(model, func=np.copy, inverse_func=np.copy),
}


@pytest.mark.parametrize("gap", [0, 3])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_cross_validation_scores_the_forecast_of_the_right_days(fitted, wrapper, gap):
    model, X, y = fitted
    X, y = X[: 147 + gap], y[: 147 + gap]
    scoring = {"default": lambda model, X, y: model.score(X, y), "named": "neg_mean_absolute_error"}
    folds = list(TimeSeriesSplit(2, test_size=7, gap=gap).split(X))[1:]
    scores = cross_validate(
        WRAPPERS[wrapper](clone(model)), X, y, cv=folds, scoring=scoring, error_score="raise"
    )
    dated = model.predict(X[-7:])
    # A named scorer shows the model no dates once a scaler has dropped them.
    undated = model.predict(X[-7:].set_axis(X.index[140:147])) if wrapper == "scaler" else dated
    assert scores["test_default"][0] == pytest.approx(r2_score(y[-7:], dated), abs=1e-3)
    assert -scores["test_named"][0] == pytest.approx(mean_absolute_error(y[-7:], undated), abs=1e-2)


def test_score_skips_unobserved_rows_and_takes_weights(fitted):
    model, X, y = fitted
    weights = np.arange(14.0)
    seen = weights % 3 > 0
    expected = r2_score(y[140:][seen], model.predict(X[140:])[seen], sample_weight=weights[seen])
    assert model.score(X[140:], y[140:].where(seen), weights) == pytest.approx(expected)


def test_updates_in_pieces_equal_one_update(make_quick):
    y = weekly(110)
    model = fit(make_quick(), y[:84])
    whole = pickle.loads(pickle.dumps(model)).update(y.index[84:], y[84:])
    model.update(y.index[84:85], y[84:85]).update(None, y[85:].to_numpy())
    assert whole.forecast(3).index[0] == y.index[-1] + pd.Timedelta(days=1)
    pd.testing.assert_series_equal(model.forecast(7), whole.forecast(7), rtol=1e-7)


def test_an_update_moves_the_forecast_to_the_new_level(make):
    y = weekly(150) + 2 * np.random.default_rng(1).normal(size=150).cumsum()
    y.iloc[120:] += 30
    forecast = fit(make(), y[:120]).update(y.index[120:], y[120:]).forecast(7)
    assert forecast.mean() == pytest.approx(y[-7:].mean(), abs=8)


@pytest.mark.parametrize("factor", [1.3, 5])
def test_nightly_updates_follow_a_jump_in_a_steady_series(make_quick, factor):
    y = weekly(160, noise=3) * np.repeat([1, factor], [140, 20])
    model = fit(make_quick(), y[:140])
    for day in range(140, 160):
        model.update(y.index[day : day + 1], y[day : day + 1])
    assert model.forecast(7).mean() == pytest.approx(100 * factor, rel=0.08)


def test_a_model_of_zeros_learns_the_noise_once_there_are_sales(make_quick):
    y = weekly(140, noise=4) * np.repeat([0, 1], [60, 80])
    bands = fit(make_quick(), y[:60]).update(y.index[60:], y[60:]).forecast_quantiles(7)
    assert (bands[0.9] - bands[0.1]).min() > 6


def test_training_times_give_fitted_values(make):
    y = weekly()
    fitted = fit(make(), y).predict(y.index)
    assert np.isfinite(fitted).all()
    assert np.abs(fitted - weekly_signal(y.index))[7:].mean() < 1.5


BAD_CALLS = {
    "different indexes": lambda m, X, y: m.fit(X, y.shift(1, freq="D")),
    "indexes": lambda m, X, y: m.fit(X.reset_index(drop=True)[::-1], y.reset_index(drop=True)),
    "inconsistent numbers": lambda m, X, y: m.fit(X[1:], y),
    "price": lambda m, X, y: m.predict(X[["promotion"]]),
    "same order": lambda m, X, y: m.predict(X[["price", "promotion"]]),
    "'price' of X holds text": lambda m, X, y: m.predict(X.assign(price="low")),
    r"fit\(y.index, y\)": lambda m, X, y: m.fit(y),
    "y holds dates": lambda m, X, y: m.fit(X, y.index),
    "infinity": lambda m, X, y: m.fit(X, y.where(y < 110, np.inf)),
    "no observation": lambda m, X, y: m.fit(X, y * np.nan),
    "'b' has no observation": lambda m, X, y: m.fit(X, pd.DataFrame({"a": y, "b": np.nan})),
    r"NaN in the regressors \['price'\]": lambda m, X, y: m.predict(X.assign(price=np.nan)),
    "must give their values": lambda m, X, y: m.forecast(3),
    "no row for 2024-05-20": lambda m, X, y: m.forecast(3, X[141:]),
    "repeated.*panel": lambda m, X, y: m.update(X.iloc[[141, 141]], y.iloc[[141, 141]]),
    "different regressors": lambda m, X, y: m.predict(X.iloc[[141, 141]].assign(price=[1, 2])),
    "time zone": lambda m, X, y: m.predict(X.tz_localize("UTC")),
    "are numbers": lambda m, X, y: m.predict(X.set_axis(np.arange(154.0))),
    "horizon must be": lambda m, X, y: m.forecast(0),
    "limit of 1,000,000": lambda m, X, y: m.forecast(10**12),
    "strictly between": lambda m, X, y: m.predict_quantiles(X, [50]),
    "n_paths": lambda m, X, y: m.sample(3, X, n_paths=0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input_is_named_and_loses_nothing(fitted, message):
    model, X, y = fitted
    before = joblib.hash(model)
    with pytest.raises(ValueError, match=message):
        BAD_CALLS[message](model, X, y)
    assert joblib.hash(model) == before


def test_an_interrupt_loses_nothing(fitted, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    model, X, y = fitted
    before = joblib.hash(model)
    monkeypatch.setattr(type(model), "_fit_model", interrupt)
    monkeypatch.setattr(type(model.model_), "updated", interrupt)
    for call in (model.fit, model.update):
        with pytest.raises(KeyboardInterrupt):
            call(X[140:], y[140:])
    assert joblib.hash(model) == before


@pytest.mark.parametrize(
    "setting", [{"season_length": 0}, {"season_length": [7, -1]}, {"time_column": "absent"}]
)
def test_a_bad_setting_is_named_and_leaves_the_model_unfitted(make, setting):
    model = make(**setting)
    with pytest.raises(ValueError, match=next(iter(setting))):
        model.fit(*promoted())
    with pytest.raises(NotFittedError):
        model.forecast(1)


def test_the_model_does_not_share_memory_with_its_input(make_quick):
    y = weekly().to_numpy().copy()
    model = make_quick().fit(None, y)
    before = joblib.hash(model)
    y[:] = 0
    assert joblib.hash(model) == before


def test_progress_is_shown_only_if_asked_for_and_changes_nothing(kind, capsys):
    y = pd.Series(np.random.default_rng(0).normal(100, 5, 80), pd.date_range("2024", periods=80))
    quiet = kind().fit(y.index, y).forecast(3)
    assert not capsys.readouterr().err
    shown = kind(verbose=1).fit(y.index, y).forecast(3)
    assert "100%" in capsys.readouterr().err
    assert shown.equals(quiet)
