"""scikit-learn's scorers, searches and meta-estimators give right scores, or advice that works."""

import re

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import StackingRegressor
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skreservoir import (
    EchoStateForecaster,
    EchoStateRegressor,
    EchoStateRegressorCV,
    SeasonalNaiveForecaster,
    metrics,
    model_selection,
)
from skreservoir.exceptions import UnseenValueWarning
from skreservoir.model_selection import backtest
from tests.forecasting.sales import sales
from tests.forecasting.series import fit, panel, promoted, weekly


def joint():
    X, y = promoted()
    return X, pd.DataFrame({"units": y, "cash": -50 * y})


def test_a_forecaster_matches_targets_by_name(make_quick):
    X, y = joint()
    models = [make_quick().fit(X[:130], y[:130]) for _ in range(2)]
    scores = []
    for model, given in zip(models, (y, y[["cash", "units"]]), strict=True):
        model.update(X[130:140], given[130:140])
        scores.append(
            [model.score(X[140:], given[140:]), metrics.mae_scorer(model, X[140:], given[140:])]
        )
    assert scores[0] == scores[1]
    with pytest.raises(ValueError, match="y has the columns"):
        models[0].score(X, y.rename(columns={"cash": "cost"}))


@pytest.mark.parametrize("regressor", [EchoStateRegressor, EchoStateRegressorCV])
def test_a_regressor_matches_targets_by_name(regressor):
    X, y = joint()
    scores = []
    for given in (y, y[["cash", "units"]]):
        model = regressor(n_units=20).fit(X[:130], y[:130])
        model = getattr(model, "best_estimator_", model).partial_fit(X[130:140], given[130:140])
        scores.append(
            [model.score(X[140:], given[140:]), metrics.mae_scorer(model, X[140:], given[140:])]
        )
    assert scores[0] == scores[1]


@pytest.mark.parametrize("scorer", ["mae", "rmse", "smape", "nrmse", "mase"])
def test_our_scorers_use_the_dates_of_y_behind_a_scaler(scorer):
    X, y = (data.drop(data.index[[141, 142, 148]]) for data in promoted())
    scoring = (
        metrics.make_mase_scorer(y) if scorer == "mase" else getattr(metrics, f"{scorer}_scorer")
    )
    cv = TimeSeriesSplit(2, test_size=7, gap=3)
    scores = [
        cross_val_score(model, X, y, cv=cv, scoring=scoring, error_score="raise")
        for model in (EchoStateForecaster(), make_pipeline(StandardScaler(), EchoStateForecaster()))
    ]
    assert_allclose(*scores, rtol=0.01)


def test_a_search_with_the_default_folds_has_finite_scores(make_quick):
    y = weekly(140)
    search = GridSearchCV(make_quick(), {"season_length": [None, 7]}, error_score="raise")
    assert search.fit(y.index, y).best_params_ == {"season_length": 7}
    assert search.cv_results_["split0_test_score"][1] > 0.8


def test_the_default_folds_of_a_long_table_score_held_out_series_as_new(make_quick):
    table = panel(**{f"s{i}": weekly(70, i) for i in range(6)}).reset_index()
    X, y = table[["date", "shop"]].assign(size=table["shop"].str[1].astype(int)), table["orders"]
    search = GridSearchCV(make_quick(series_columns="shop"), {"season_length": [None, 7]})
    with pytest.warns(UnseenValueWarning, match="PanelTimeSeriesSplit"):
        assert search.fit(X, y).best_params_ == {"season_length": 7}
    assert search.best_score_ > 0.8

    model, unknown = search.best_estimator_, X.assign(shop=X["shop"].replace("s0", "new"))
    before = joblib.hash(model)
    with pytest.warns(UnseenValueWarning):
        assert model.score(unknown[::-1], y[::-1]) > 0.8
    assert joblib.hash(model) == before
    with pytest.raises(ValueError, match=r"Unknown series \['new'\].*PanelTimeSeriesSplit"):
        model.predict(unknown)


@pytest.mark.parametrize("strategy", ["direct", "recursive"])
def test_times_before_the_first_row_get_a_forecast_and_a_band(strategy):
    y = weekly(140)
    model = fit(EchoStateForecaster(strategy=strategy), y[20:])
    low, middle, high = model.predict_quantiles(y.index[:20], (0.01, 0.5, 0.99)).T
    assert_allclose(middle, 100, atol=16)
    assert ((low < y[:20]) & (y[:20] < high)).mean() > 0.85


@pytest.mark.parametrize("refit", [False, True])
@pytest.mark.parametrize("dated", [True, False])
def test_a_frozen_forecaster_is_backtested_and_left_alone(make_quick, refit, dated):
    y = weekly(100, noise=3) if dated else weekly(100, noise=3).reset_index(drop=True)
    model, cv = make_quick().fit(None, y[:79]), TimeSeriesSplit(3, test_size=7)
    before = joblib.hash(model)
    folds = backtest(FrozenEstimator(model), None, y, cv=cv, refit=refit)
    assert joblib.hash(model) == before
    assert_allclose(
        folds["forecast"], backtest(make_quick(), None, y, cv=cv, refit=False)["forecast"]
    )


@pytest.mark.parametrize("estimator", [EchoStateForecaster, EchoStateRegressor])
def test_a_frozen_model_that_has_seen_the_folds_is_refused(estimator):
    X, y = promoted()
    with pytest.raises(ValueError, match="without FrozenEstimator, with refit=False"):
        backtest(FrozenEstimator(estimator().fit(X, y)), X, y, refit=False)


@pytest.mark.parametrize("estimator", [EchoStateForecaster, EchoStateRegressor])
def test_a_halving_search_must_not_shuffle_undated_rows(estimator):
    X, y = (data.reset_index(drop=True) for data in promoted())
    settings = {"cv": TimeSeriesSplit(2, test_size=14), "error_score": "raise", "random_state": 0}
    search = HalvingGridSearchCV(estimator(), {"alpha": [0.1, 1.0, 10.0]}, **settings)
    with pytest.raises(ValueError, match='resource="n_units"'):
        search.fit(X, y)
    search.set_params(resource="n_units", max_resources=30).fit(X, y)
    expected = cross_val_score(search.best_estimator_, X, y, cv=settings["cv"])
    assert search.best_score_ == pytest.approx(expected.mean())


def test_a_forecaster_can_be_stacked(make_quick):
    X, y = promoted()
    stack = StackingRegressor([("model", make_quick()), ("ridge", Ridge())], cv=3)
    assert_allclose(stack.fit(X[:140], y[:140]).predict(X[140:]), y[140:], atol=3)


def advice_of(call):
    with pytest.raises(ValueError, match="`") as error:
        call()
    return re.search("`(.*)`", str(error.value))[1]


@pytest.mark.parametrize("form", ["dates", "day numbers", "index", "unnamed index"])
def test_the_advice_on_series_that_the_default_folds_hold_out_works(form):
    X, y = sales()
    X = X[(X["store"] != "c") | (X["date"] > "2024-02-10")]  # A store that opens late.
    y, model = y[X.index], SeasonalNaiveForecaster(series_columns="store", time_column="date")
    if form == "day numbers":
        X = X.assign(date=X["date"].dt.day_of_year)
    elif "index" in form:
        X, model = X.set_index(["store", "date"]), SeasonalNaiveForecaster()
        X = X.rename_axis([None, None]) if form == "unnamed index" else X
        y = y.set_axis(X.index)
    settings = {"scoring": "neg_mean_absolute_error", "error_score": "raise"}
    search = GridSearchCV(model, {"season_length": [1, 7]}, **settings)
    advice = advice_of(lambda: search.fit(X, y))
    eval(f"search.set_params({advice})", vars(model_selection) | {"search": search})
    assert search.fit(X, y).best_params_ == {"season_length": 7}


@pytest.mark.parametrize(
    ("freq", "spell"),
    [
        ("W-MON", lambda dates: dates.strftime("%G%V")),
        ("D", lambda dates: dates.strftime("%Y%m%d")),
        ("MS", lambda dates: dates.strftime("%Y%m")),
        ("QS", lambda dates: 10 * dates.year + dates.quarter),
    ],
    ids=["weeks", "days", "months", "quarters"],
)
def test_the_advice_on_dates_written_as_numbers_works(make_quick, freq, spell):
    dates = pd.date_range("2020-11-01", periods=41, freq=freq)
    times, y = spell(dates[:40]).astype(int), weekly(40).to_numpy()
    cured = eval(advice_of(lambda: make_quick().fit(times, y)), {"pd": pd, "times": times})
    following = make_quick().fit(cured, pd.Series(y, cured)).forecast(1).index
    assert (following.to_timestamp() if freq == "QS" else following)[0] == dates[40]


@pytest.mark.parametrize(
    "labels",
    [np.r_[202201:202253], np.r_[202140:202153, 202201:202220], np.r_[20221:20225, 20231:20235]],
    ids=["one year", "turn of the year", "quarters"],
)
def test_dates_written_as_numbers_are_refused_in_the_index_of_y(make_quick, labels):
    y = weekly(len(labels)).set_axis(labels)
    advice = [advice_of(lambda X=X: make_quick().fit(X, y)) for X in (None, y.index)]
    assert advice[0] == advice[1]


@pytest.mark.parametrize(
    "labels", [np.r_[202201:202231], np.r_[202210:202220, 202225:202253], np.r_[170001:173001:100]]
)
def test_the_row_labels_of_a_slice_are_not_taken_for_dates(make_quick, labels):
    assert len(make_quick().fit(None, weekly(len(labels)).set_axis(labels)).forecast(2)) == 2


@pytest.mark.parametrize("estimator", [EchoStateForecaster, EchoStateRegressor])
@pytest.mark.parametrize("lengths", [(30, 30), (30, 20)], ids=["array", "list"])
def test_the_advice_on_sequences_works(estimator, lengths):
    X = [np.random.default_rng(i).normal(size=(n, 2)) for i, n in enumerate(lengths)]
    y = [each[:, :1] for each in X]
    X, y = (np.array(X), np.array(y)) if len(set(lengths)) == 1 else (X, y)
    advice = advice_of(lambda: estimator().fit(X, y))
    X, y = (eval(advice, {"pd": pd, "X": data, "y": data}) for data in (X, y))
    assert estimator().fit(X, y).score(X, y) > 0.8
