"""WAPE, the quantile loss and coverage, as metrics and as scorers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skreservoir import SeasonalNaiveForecaster, make_forecast_pipeline, metrics
from skreservoir.model_selection import PanelTimeSeriesSplit, backtest
from tests.forecasting.sales import sales

SCORING = {
    "wape": metrics.wape_scorer,
    "loss": metrics.make_quantile_loss_scorer([0.75, 0.25]),
    "coverage": metrics.make_coverage_scorer(0.5),
}


def by_hand(fold):
    fold = fold.dropna()
    actual, low, high = fold["actual"], fold[0.25], fold[0.75]
    losses = [
        np.maximum(q * (actual - fold[q]), (q - 1) * (actual - fold[q])) for q in (0.25, 0.75)
    ]
    covered = actual.between(low, high).groupby(fold["series"]).mean().mean()
    wape = (actual - fold["forecast"]).abs().sum() / actual.sum()
    return [-wape, -np.mean(losses), -abs(covered - 0.5)]


def forms():
    X, y = sales()
    X, y = X[["store", "date", "price", "footfall"]], y.mask(y.index % 11 == 0)
    naive, keyed = SeasonalNaiveForecaster(), SeasonalNaiveForecaster(series_columns="store")
    indexed = X.set_index(["store", "date"])
    one, target = indexed.loc["a"], y.set_axis(indexed.index)
    logged = TransformedTargetRegressor(naive, func=np.log, inverse_func=np.exp)
    return {
        "long table": (keyed, X, y),
        "pipeline": (make_forecast_pipeline(StandardScaler(), keyed), X, y),
        "plain pipeline": (make_pipeline(StandardScaler(), naive), one, target["a"]),
        "index": (naive, indexed, target),
        "arrays": (naive, indexed.loc[["a"]], target["a"].to_numpy()),
        "target transform": (logged, indexed, target.bfill()),
    }


@pytest.mark.parametrize("form", forms())
def test_scorers_agree_with_a_backtest_scored_by_hand(form):
    model, X, y = forms()[form]
    cv = PanelTimeSeriesSplit(
        2, test_size=9, gap=2, series_columns="store" if "store" in X else None
    )
    scoring = pickle.loads(pickle.dumps(SCORING))
    scores = cross_validate(model, X, y, cv=cv, scoring=scoring, error_score="raise")
    folds = backtest(model, X, y, cv=cv, quantiles=[0.25, 0.75])
    expected = [by_hand(fold) for _, fold in folds.groupby("cutoff")]
    assert_allclose(np.transpose([scores[f"test_{name}"] for name in SCORING]), expected)


@pytest.mark.parametrize("name", SCORING)
def test_a_search_passes_over_a_model_with_a_false_ceiling(name):
    y = pd.Series(np.resize([9, 5, 1, 4, 8, 20, 30], 1000), pd.date_range("2020", periods=1000))
    y = y + np.random.default_rng(0).normal(size=1000)
    settings = {"cv": TimeSeriesSplit(3, test_size=7), "scoring": SCORING[name]}
    search = GridSearchCV(SeasonalNaiveForecaster(), {"bounds": [(-9, 0), None]}, **settings)
    assert search.fit(y.index, y).best_params_ == {"bounds": None}


def test_joint_targets_are_matched_by_name_and_averaged():
    X, y = sales()
    both = pd.DataFrame({"units": y, "cash": 5 * y})
    early = X["date"] < "2024-03-04"
    one, two = (
        SeasonalNaiveForecaster(series_columns="store").fit(X[early], t[early]) for t in (y, both)
    )
    for scorer, factor in zip(SCORING.values(), (1, 3, 1), strict=True):
        joint = scorer(two, X[~early], both.loc[~early, ["cash", "units"]])
        assert joint == pytest.approx(factor * scorer(one, X[~early], y[~early]))
    bands = two.forecast_quantiles(7, quantiles=[0.25, 0.5, 0.75])
    loss = metrics.quantile_loss(both[~early].set_axis(bands.index), bands, [0.75, 0.25])
    assert loss == pytest.approx(-SCORING["loss"](two, X[~early], both[~early]))


def test_weights_act_as_repeated_rows():
    actual, forecast, weights = np.array([1, np.nan, 4, 0]), np.array([2, 0, 1, 1]), [2, 5, 1, 3]
    repeated = np.repeat(actual, weights), np.repeat(forecast, weights)
    for metric, args in ((metrics.wape, ()), (metrics.quantile_loss, (0.9,))):
        weighted = metric(actual, forecast, *args, sample_weight=weights)
        assert weighted == pytest.approx(metric(*repeated, *args))


def test_what_cannot_be_scored_is_named():
    with pytest.warns(UndefinedMetricWarning, match="all 0"):
        assert np.isnan(metrics.wape([0, 0], [1, 0]))
    with pytest.raises(ValueError, match="2 quantile"):
        metrics.quantile_loss([1, 2], [1, 2], [0.1, 0.9])
    with pytest.raises(ValueError, match=r"no column for the quantiles \[0.9\]"):
        metrics.quantile_loss([1], pd.DataFrame({0.1: [1], 0.8: [2]}), [0.1, 0.9])
    with pytest.raises(ValueError, match="different indexes"):
        metrics.quantile_loss(pd.Series([1]), pd.DataFrame({"low": [1]}, [5]), [0.1])
    with pytest.raises(ValueError, match="level must be a share"):
        metrics.make_coverage_scorer(80)
    with pytest.raises(ValueError, match="Ridge has no predict_quantiles"):
        SCORING["loss"](Ridge().fit([[0], [1]], [0, 1]), [[2]], [2])
