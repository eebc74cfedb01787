import copy
import pickle
from functools import cache

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skreservoir import (
    EchoStateForecaster,
    HierarchicalForecaster,
    LatentODEForecaster,
    SeasonalNaiveForecaster,
    make_forecast_pipeline,
    metrics,
)
from skreservoir.model_selection import PanelTimeSeriesSplit, backtest

KEYS = ["store", "item"]
LEVELS = [[], ["region"], ["store"], ["item"]]
DAYS = pd.date_range("2024-01-01", periods=140, name="date")


def sales():
    """Three stores that shut on Sundays. A flyer adds half."""
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([[1, 2, 10], ["bread", "milk"], DAYS], names=[*KEYS, "date"])
    X = index.to_frame(index=False)
    X["region"] = np.where(X["store"] < 10, "north", "south")
    X["offer"] = rng.choice(["none", "flyer"], len(X), p=[0.8, 0.2])
    X["footfall"] = rng.normal(size=len(X))
    y = np.repeat([100, 40, 200, 60, 80, 20], len(DAYS)) * rng.lognormal(0, 0.05, len(X))
    y *= np.where(X["offer"] == "flyer", 1.5, 1) * np.tile(np.resize([1] * 6 + [0], len(DAYS)), 6)
    return X, pd.Series(y, name="sales")


def echo(**params):
    return EchoStateForecaster(n_units=8, strategy="direct", **params)


def long_model(kind=echo):
    return HierarchicalForecaster(
        kind(series_columns=KEYS, past_features="footfall"), levels=LEVELS
    )


@cache
def _fitted():
    return long_model().fit(*sales())


@pytest.fixture
def model():
    return copy.deepcopy(_fitted())


def plan(model, horizon=7, **kwargs):
    return model.future_frame(horizon, **kwargs).assign(offer="none")


def panel(keys=("a", "b", "c"), shared=0.0, mean=100.0):
    rng = np.random.default_rng(1)
    values = mean + 10 * rng.normal(size=(len(keys), 140)) + shared * rng.normal(size=140)
    return pd.Series(
        values.ravel(), pd.MultiIndex.from_product([keys, DAYS], names=["shop", "date"])
    )


def assert_coherent(result):
    labels = result.index.to_frame(index=False)
    values, is_all = pd.DataFrame(result.to_numpy()), labels.iloc[:, :-1].astype(object) == "all"
    items = ~is_all.any(axis=1)
    assert not items.all()
    for row in np.flatnonzero(~items):
        kept = labels.columns[[*~is_all.iloc[row], True]]
        members = items & (labels[kept] == labels.loc[row, kept]).all(axis=1)
        assert_allclose(values.iloc[row], values[members].sum(), rtol=1e-12, atol=1e-9)


def test_points_paths_and_parts_add_up(model):
    before, X = joblib.hash(model), plan(model)
    forecast, parts = model.forecast(7, X), model.explain(7, X)
    assert (forecast.name, forecast.index.names) == ("sales", ["region", *KEYS, "date"])
    assert len(forecast) == 7 * (1 + 2 + 3 + 2 + 6)
    for result in (forecast, parts, model.sample(7, X, 5)):
        assert_coherent(result)
    assert_allclose(parts.sum(axis=1), forecast, atol=1e-9)
    assert 0 < parts["reconciliation"].abs().sum() < 0.1 * forecast.sum()
    assert_allclose(forecast.sort_index().loc["all", "all", "all"][:6], 500, rtol=0.05)
    assert_allclose(forecast.loc["all", 10, "all"][:6], 100, rtol=0.05)
    assert joblib.hash(model) == before


def test_quantiles_are_those_of_the_paths_and_closed_days_are_zero(model):
    quantiles, paths = model.forecast_quantiles(7, plan(model)), model.sample(7, plan(model), 4000)
    widths = (quantiles[0.9] - quantiles[0.1]).to_numpy()[:, None]
    assert (np.abs(paths.quantile(quantiles.columns, axis=1).T - quantiles) <= 0.1 * widths).all(
        axis=None
    )
    for result in (quantiles, paths, model.forecast(7, plan(model))):
        is_sunday = result.index.get_level_values("date").day_of_week == 6
        assert_array_equal(result[is_sunday], 0)
        assert result[~is_sunday].to_numpy().min() > 0


def test_a_promotion_moves_its_totals_by_its_own_lift_and_nothing_else(model):
    X = plan(model, 6)
    flyer = X.assign(offer=np.where((X["store"] == 2) & (X["item"] == "bread"), "flyer", "none"))
    lifts = (model.forecast(6, flyer) - model.forecast(6, X)).groupby(["region", *KEYS]).mean()
    assert_allclose(lifts[lifts.abs() > 1e-9], [100] * 5, rtol=0.1)


def test_a_result_does_not_depend_on_what_else_is_asked(model, monkeypatch):
    X, store = plan(model), ("all", 2, "all")
    for method in (
        model.forecast,
        model.forecast_quantiles,
        lambda h, X, **k: model.sample(h, X, 9, **k),
    ):
        whole = method(7, X)
        one, part = method(3, X, series=store), method(3, plan(model, 3, series=store))
        assert (len(one), len(part)) == (3, 9)
        for some in (one, part):
            assert_allclose(some, whole.loc[some.index], rtol=1e-9)
    monkeypatch.setattr("skreservoir._hierarchy.results._BATCH_VALUES", 100)
    monkeypatch.setattr("skreservoir._hierarchy.reconciliation._BATCH_ROWS", 20)
    assert_allclose(model.sample(7, X, 9), whole, rtol=1e-9)


def test_row_i_answers_row_i_for_items_and_totals(model):
    X = plan(model, 3)
    forecast, quantiles = model.forecast(3, X), model.forecast_quantiles(3, X)
    rows = forecast.index.to_frame(index=False).assign(offer="none")
    order = np.random.default_rng(0).permutation(np.arange(len(rows)).repeat(2))
    assert_allclose(model.predict(rows.iloc[order]), forecast.iloc[order])
    assert_allclose(model.predict_quantiles(rows.iloc[order]), quantiles.iloc[order])
    assert model.score(rows, forecast.to_numpy()) == pytest.approx(1)
    with pytest.raises(ValueError, match="a total those of all its items"):
        model.predict(rows[rows["store"] != 10])
    with pytest.raises(ValueError, match="a total those of all its items"):
        model.forecast(3, X[X["store"] != 10], series=("all", "all"))


def test_the_order_of_rows_and_the_unit_of_y_change_nothing(model):
    (X, y), order = sales(), np.random.default_rng(0).permutation(840)
    other = long_model().fit(X.iloc[order], 1e6 * y.iloc[order])
    assert_allclose(other.forecast(7, plan(model)) / 1e6, model.forecast(7, plan(model)), rtol=1e-5)


def test_a_partial_night_a_rerun_and_a_correction(model):
    whole, night = copy.deepcopy(model), plan(model, 1)
    y = pd.Series([100.0, 40, 200, 60, 80, 20])
    model.update(night[:4], 3 * y[:4])
    forecast = model.forecast(3, plan(model, 3))
    assert forecast.index.get_level_values("date").min() == DAYS[-1] + pd.Timedelta(days=2)
    assert_coherent(forecast)
    assert_allclose(model.explain(3, plan(model, 3)).sum(axis=1), forecast)
    model.update(night, y).update(night, y)
    whole.update(night, y)
    assert_allclose(model.forecast(3, plan(model, 3)), whole.forecast(3, plan(model, 3)))


def test_new_dropped_and_ended_items(model):
    X, y = sales()
    launch = X.tail(1).assign(store=11, region="east")
    model.update(launch, y.tail(1) * np.nan).drop_series((2, "bread"))
    forecast = model.forecast(2, plan(model, 2))
    assert_coherent(forecast)
    assert_coherent(model.sample(2, plan(model, 2), 3))
    assert_allclose(forecast.loc["north", "all", "all"], 200, rtol=0.05)
    assert (forecast.loc["east"] > 0).all()

    y = panel().drop([("c", day) for day in DAYS[100:]])
    ended = HierarchicalForecaster(echo()).fit(y.index, y)
    assert_allclose(ended.forecast(7).groupby("shop").mean(), [100, 200, 100], rtol=0.05)
    assert_allclose(ended.predict(panel().index[-1:]), 100, rtol=0.1)
    with pytest.raises(ValueError, match="has ended"):
        ended.forecast(7, series="c")


@pytest.mark.parametrize(("n_shops", "shared"), [(12, 0), (12, 10), (600, 0.5)])
def test_a_total_has_the_spread_of_its_errors(n_shops, shared):
    y = panel(range(n_shops), shared, mean=0)
    deviation = np.sqrt(n_shops * 10**2 + (n_shops * shared) ** 2)
    paths = HierarchicalForecaster(echo()).fit(y.index, y).sample(3, n_paths=500, series="all")
    assert_allclose(paths.std(axis=1), deviation, rtol=0.25)


class Biased:
    """A model that is a tenth too low for the series below a size, or else for those above it."""

    def __init__(self, model, for_items):
        self.model, self.for_items, self.predictive = model, for_items, model.predictive

    def updated(self, history, changes):
        return Biased(self.model.updated(history, changes), self.for_items)

    def predict(self, history, query):
        points = self.model.predict(history, query)
        return points * np.where((points < 2000) == self.for_items, 0.9, 1)


@pytest.mark.parametrize("for_items", [True, False])
def test_totals_earn_their_weight_only_where_they_are_right(for_items):
    class Forecaster(SeasonalNaiveForecaster):
        def _fit_model(self, history, context):
            return Biased(super()._fit_model(history, context), for_items)

    y = panel(mean=1000)
    forecast = HierarchicalForecaster(Forecaster()).fit(y.index, y).forecast(7, series="all")
    assert_allclose(forecast, 3000, rtol=0.04)


@pytest.mark.parametrize(
    "keys", [[3, 20], pd.CategoricalIndex(["z", "a"]), pd.to_datetime(["2020", "2021"])], ids=str
)
def test_keys_keep_their_type_beside_all(keys):
    y = panel(keys)
    model = HierarchicalForecaster(SeasonalNaiveForecaster()).fit(y.index, y)
    forecast = model.forecast(2)
    assert_allclose(forecast.loc["all"], forecast.loc[keys[0]] + forecast.loc[keys[1]])
    assert_allclose(model.predict(forecast.index), forecast)
    assert_allclose(model.forecast(2, series=[keys[0], "all"]).sum(), forecast.drop(keys[1]).sum())


def test_joint_targets_of_a_latent_ode():
    y = pd.DataFrame({"units": panel(), "balance": panel(mean=0)[::-1].to_numpy()})
    model = HierarchicalForecaster(LatentODEForecaster(dynamics="linear")).fit(y.index, y)
    for result in (model.forecast(2), model.sample(2, n_paths=3), model.explain(2)):
        assert_coherent(result)
    assert_allclose(model.forecast(2).loc["all"], [[300, 0]] * 2, atol=15)
    assert model.predict_quantiles(model.forecast(2).index).shape == (8, 2, 3)


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_pipeline_inside_or_around(is_inside):
    X, y = sales()
    X = X.assign(offer=1.0 * (X["offer"] == "flyer"))
    scale = make_column_transformer(
        (StandardScaler(), ["offer"]), remainder="passthrough", verbose_feature_names_out=False
    )
    model = long_model()
    if is_inside:
        model.set_params(estimator=make_forecast_pipeline(scale, model.estimator))
    else:
        model = make_forecast_pipeline(scale, model)
    is_early = X["date"] < DAYS[-2]
    model.fit(X[is_early], y[is_early]).update(X[~is_early], y[~is_early])
    forecast = model.forecast(3, model.future_frame(3).assign(offer=0.0))
    assert_coherent(forecast)
    assert_allclose(forecast.loc["all", "all", "all"], 500, rtol=0.05)


def test_a_search_and_a_backtest_see_nothing_after_the_cutoff():
    (X, y), cv = sales(), PanelTimeSeriesSplit(2, test_size=7, series_columns=KEYS)
    scoring = {"named": "neg_mean_absolute_error", "ours": metrics.mae_scorer}
    scoring["mase"] = metrics.make_mase_scorer(y, season_length=7)
    grid = {"estimator__leak_rate": [0.5]}
    search = GridSearchCV(
        long_model(), grid, cv=cv, scoring=scoring, refit=False, error_score="raise"
    )
    scores = search.fit(X, y).cv_results_
    assert_allclose(scores["mean_test_named"], scores["mean_test_ours"])
    assert -0.5 < scores["mean_test_mase"][0] < 0

    is_last = X["date"] > DAYS[-8]
    first, second = (
        backtest(long_model(), *data, cv=cv, refit=False, quantiles=[0.9])
        for data in ((X, y), (X.assign(footfall=X["footfall"] + is_last), y + 99 * is_last))
    )
    assert_array_equal(first[["forecast", 0.9]], second[["forecast", 0.9]])
    assert (first["forecast"] - first["actual"]).abs().mean() < 6


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"levels": ["shop"]}, "list of lists"),
        ({"levels": [["shop"]]}, "sums nothing"),
        ({"levels": [["colour"]]}, "neither one of the keys"),
        ({"levels": 3}, "'levels' parameter"),
        ({"estimator": Ridge()}, "'estimator' parameter"),
    ],
)
def test_bad_parameters_are_named(params, message):
    with pytest.raises(ValueError, match=message):
        HierarchicalForecaster(SeasonalNaiveForecaster()).set_params(**params).fit(None, panel())


def test_refused_rows_leave_the_model_as_it_was(model):
    (X, y), before = sales(), joblib.hash(model)
    for rows, message in [
        (X.tail(1).assign(item="all"), "labels its totals"),
        (X.tail(1).assign(store=11).drop(columns="region"), "have no 'region'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.update(rows, y.tail(1))
    with pytest.raises(ValueError, match="Unknown series"):
        model.forecast(1, plan(model), series=("all", 3, "all"))
    with pytest.raises(ValueError, match="X must give"):
        model.forecast(1)
    with pytest.raises(ValueError, match="neither one of the keys"):
        model.fit(X.drop(columns="region"), y)
    assert joblib.hash(model) == before
    with pytest.raises(ValueError, match="needs a panel"):
        HierarchicalForecaster(SeasonalNaiveForecaster()).fit(DAYS, panel()["a"])


def test_it_is_a_scikit_learn_estimator(model):
    for check in (
        "check_parameters_default_constructible",
        "check_no_attributes_set_in_init",
        "check_get_params_invariance",
        "check_set_params",
        "check_estimators_unfitted",
    ):
        getattr(estimator_checks, check)("HierarchicalForecaster", HierarchicalForecaster(echo()))
    assert vars(model.estimator) == vars(long_model().estimator)
    saved = pickle.dumps(model)
    assert b"_hierarchy" not in saved
    assert_array_equal(
        pickle.loads(saved).sample(2, plan(model), 3), model.sample(2, plan(model), 3)
    )
