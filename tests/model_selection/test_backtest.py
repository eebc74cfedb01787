import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from skreservoir import EchoStateRegressor, EchoStateRegressorCV
from skreservoir.model_selection import PanelTimeSeriesSplit, backtest
from tests.model_selection.toy import Drift

CV = TimeSeriesSplit(3, test_size=4)


@pytest.fixture
def y():
    dates = pd.date_range("2024-03-10", periods=30, tz="Europe/Berlin")
    return pd.Series(np.arange(1.0, 31), dates, name="sales")


@pytest.fixture
def X(y):
    return pd.DataFrame({"price": np.cos(y), "rain": np.sin(y)})


def test_any_pipeline_gives_what_a_plain_loop_gives(X, y):
    X = X.assign(kind=list("abc") * 10)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge())
    found = backtest(model, X, y, cv=CV)
    assert not hasattr(model[-1], "coef_")
    expected = [
        pd.DataFrame(
            {
                "series": "sales",
                "cutoff": y.index[train[-1]],
                "time": y.index[test],
                "step": [1, 2, 3, 4],
                "actual": y.to_numpy()[test],
                "forecast": model.fit(X.iloc[train], y.iloc[train]).predict(X.iloc[test]),
            }
        )
        for train, test in CV.split(X)
    ]
    assert_frame_equal(found, pd.concat(expected, ignore_index=True))


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("cv", [TimeSeriesSplit, PanelTimeSeriesSplit])
def test_a_panel_is_cut_by_date(panel, cv, refit):
    found = backtest(Drift(slope=0), panel.index, panel, cv=cv(2, test_size=5), refit=refit)
    spans = found.groupby(["cutoff", "series"], sort=False)["step"].agg(list)
    assert [(cutoff.day, name, steps) for (cutoff, name), steps in spans.items()] == [
        (20, "middle", [1, 2, 3, 4, 5]),
        (20, "whole", [1, 2, 3, 4, 5]),
        (25, "late", [1, 2, 3, 4, 5]),
        (25, "middle", [1]),
        (25, "whole", [1, 2, 3, 4, 5]),
    ]
    assert_allclose(found["actual"] - found["forecast"], found["step"])
    assert_allclose(found["actual"] % 100, found["time"].dt.day)


WRAPPERS = {
    "bare": lambda model: model,
    "index dropped": lambda model: make_pipeline(StandardScaler(), "passthrough", model),
    "index kept": lambda model: make_pipeline(
        StandardScaler().set_output(transform="pandas"), model
    ),
    "search": lambda model: GridSearchCV(model, {"random_state": [0]}, cv=TimeSeriesSplit(2)),
    "target": lambda model: TransformedTargetRegressor(
        model, func=lambda y: y + 5, inverse_func=lambda y: y - 5
    ),
}


@pytest.mark.parametrize("refit", [True, False])
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_gaps_absent_dates_and_quantiles_reach_through_wrappers(X, y, wrap, refit):
    keep = y != 25
    cv = TimeSeriesSplit(3, test_size=3, gap=1)
    found = backtest(
        wrap(Drift(slope=2)), X[keep], y[keep], cv=cv, refit=refit, quantiles=[0.9, 0.1]
    )
    assert list(found["step"]) == [2, 3, 4, 2, 4, 5, 2, 3, 4]
    assert_allclose(found["forecast"] - found["actual"], found["step"])
    assert list(found.columns[-2:]) == [0.1, 0.9]
    assert_allclose(found[[0.1, 0.9]], found[["forecast"]].to_numpy() + np.array([-0.4, 0.4]))


@pytest.mark.parametrize("refit", [True, False])
def test_a_gap_is_respected_where_the_forecaster_never_sees_a_date(X, y, refit):
    cv = TimeSeriesSplit(2, test_size=3, gap=2)
    blind = WRAPPERS["target"](WRAPPERS["index dropped"](Drift()))
    for model, data in [(Drift(), (None, y.to_numpy())), (blind, (X, y))]:
        found = backtest(model, *data, cv=cv, refit=refit)
        assert list(found["step"]) == [3, 4, 5] * 2
        assert_allclose(found["forecast"], found["actual"])


class RowCounter(TransformerMixin, BaseEstimator):
    def fit_transform(self, X, y=None):
        self.n_seen_ = len(X)
        return np.arange(len(X))[:, None]

    def fit(self, X, y=None):
        raise NotImplementedError

    def transform(self, X):
        return self.n_seen_ + np.arange(len(X))[:, None]

    def update(self, X):
        self.n_seen_ += len(X)


def test_without_refit_states_advance_and_weights_stay(X, y):
    bent = y.where(y <= 18, 0)
    found = backtest(make_pipeline(RowCounter(), LinearRegression()), X, bent, cv=CV, refit=False)
    assert_allclose(found["forecast"], np.arange(19, 31))


@pytest.mark.parametrize("model", [EchoStateRegressor(n_units=8), EchoStateRegressorCV(n_units=8)])
def test_without_refit_a_reservoir_runs_on_unbroken(X, y, model):
    found = backtest(model, X, y, cv=CV, refit=False)
    assert_allclose(found["forecast"], clone(model).fit(X[:18], y[:18]).predict(X[18:]))


def test_joint_targets_get_a_row_each(panel, y):
    both = pd.DataFrame({"units": panel, "cash": panel + 1000})
    found = backtest(Drift(), None, both, cv=CV, quantiles=[0.5])
    assert list(found.columns[:2]) == ["series", "target"]
    assert_allclose(found[["forecast", 0.5]], found[["actual", "actual"]])
    assert ((found["actual"] > 1000) == (found["target"] == "cash")).all()
    found = backtest(Drift(), y.index, pd.DataFrame({"a": y, "b": y}), cv=CV)
    assert list(found["series"]) == ["a", "b"] * 12


def test_row_order_jobs_and_containers_do_not_matter(X, y):
    expected = backtest(Drift(), X, y, cv=CV)
    with joblib.parallel_config("threading"):
        assert_frame_equal(backtest(Drift(), X[::-1], y[::-1], cv=CV, n_jobs=2), expected)
    assert_frame_equal(backtest(Drift(), X, y, cv=list(CV.split(X))), expected)
    assert_frame_equal(backtest(Drift(), X.to_numpy(), y, cv=CV), expected)
    columns = X.reset_index(names="date"), y.reset_index(drop=True)
    assert_frame_equal(backtest(Drift(), *columns, cv=CV), expected)
    polars = pytest.importorskip("polars")
    assert_frame_equal(backtest(Drift(), *map(polars.from_pandas, columns), cv=CV), expected)


def test_undated_rows_are_numbered_and_nan_is_kept():
    found = backtest(Drift(), None, [1, 2, 3, 4, 5, np.nan], cv=2)
    assert found[["cutoff", "time", "step"]].to_numpy().tolist() == [
        [1, 2, 1],
        [1, 3, 2],
        [3, 4, 1],
        [3, 5, 2],
    ]
    assert_allclose(found[["actual", "forecast"]].T, [[3, 4, 5, np.nan], [3, 4, 5, 6]])


def test_irregular_times_count_rows_as_steps():
    times = np.cumsum(np.random.default_rng(0).exponential(size=20))
    X = pd.DataFrame({"t": times, "other": np.cos(times)})
    found = backtest(Drift(time_column="t"), X, times, cv=CV)
    assert list(found["step"]) == [1, 2, 3, 4] * 3
    assert_allclose(found["time"], times[-12:])


@pytest.mark.parametrize(
    ("estimator", "cv"),
    [(Drift(time_column=0), CV), (Ridge(), PanelTimeSeriesSplit(3, test_size=4, time_column=0))],
)
def test_the_first_column_of_an_array_can_be_the_time(estimator, cv):
    newest_first = np.arange(30.0)[::-1]
    found = backtest(estimator, newest_first[:, None], newest_first, cv=cv)
    assert list(found["time"]) == list(found["actual"]) == list(range(18, 30))


@pytest.mark.parametrize(
    ("estimator", "settings", "cause"),
    [
        (Ridge(), {"cv": KFold(3)}, "does not follow the training rows"),
        (Ridge(), {"cv": list(CV.split(range(30)))[::-1], "refit": False}, "does not follow"),
        (Ridge(), {"cv": []}, "no folds"),
        (Ridge(), {"cv": [([], [1])]}, "needs training rows"),
        (Ridge(), {"refit": "no"}, "refit"),
        (Ridge(), {"quantiles": [0.5]}, "Ridge has no predict_quantiles"),
        (VotingRegressor([("a", Drift())]), {"refit": False}, "inside a VotingRegressor"),
        (
            TransformedTargetRegressor(
                Drift(), transformer=FunctionTransformer(np.negative, np.negative)
            ),
            {"quantiles": [0.1, 0.9]},
            "rises with y",
        ),
    ],
)
def test_what_would_mislead_is_refused(X, y, estimator, settings, cause):
    with pytest.raises(ValueError, match=cause):
        backtest(estimator, X, y, **settings)


def test_misaligned_or_missing_y_is_refused(X, y):
    with pytest.raises(ValueError, match="different indexes"):
        backtest(Ridge(), X[::-1], y)
    with pytest.raises(ValueError, match=r"y\.index, y"):
        backtest(Ridge(), y, None)


@pytest.mark.parametrize(("refit", "n_jobs"), [(True, None), (True, 2), (False, None)])
def test_progress_counts_the_folds_and_changes_no_result(X, y, refit, n_jobs, capsys):
    quiet = backtest(Drift(), X, y, cv=3, refit=refit)
    assert not any(capsys.readouterr())
    with joblib.parallel_config(backend="threading"):
        shown = backtest(Drift(), X, y, cv=3, refit=refit, n_jobs=n_jobs, verbose=True)
    assert "3/3" in capsys.readouterr().err
    pd.testing.assert_frame_equal(shown, quiet)
    with pytest.raises(ValueError, match="verbose must be"):
        backtest(Drift(), X, y, verbose="yes")
