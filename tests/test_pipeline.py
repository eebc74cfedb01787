"""A ForecastPipeline answers as the bare forecaster does on rows that were transformed by hand."""

import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.utils import estimator_html_repr

from skreservoir import (
    EchoStateForecaster,
    EchoStateRegressor,
    ForecastPipeline,
    HierarchicalForecaster,
    LatentODEForecaster,
    ReservoirTransformer,
    SeasonalNaiveForecaster,
    make_forecast_pipeline,
)
from skreservoir.model_selection import PanelTimeSeriesSplit, backtest
from tests.forecasting.sales import sales

X, y = sales()
EARLY = X["date"] < "2024-03-04"
KEYS = ["store", "date"]


def model(**params):
    return EchoStateForecaster(n_units=0, **{"series_columns": "store"} | params)


class Recorder(SeasonalNaiveForecaster):
    """Keeps the last X that reached it."""

    def _read_history(self, X, y):
        self.seen_ = X
        return super()._read_history(X, y)

    def _read_table(self, X, y):
        self.seen_ = X
        return super()._read_table(X, y)


def columns(**params):
    return make_column_transformer(
        (StandardScaler(), ["price"]), (OneHotEncoder(sparse_output=False), ["offer"]), **params
    )


def by_position():
    return make_column_transformer((StandardScaler(), [2]), remainder="passthrough")


def only(*names):
    return FunctionTransformer(pd.DataFrame.filter, kw_args={"items": names})


STEPS = {
    "keys dropped": lambda: [columns()],
    "keys passed": lambda: [columns(remainder="passthrough")],
    "pandas": lambda: [columns(remainder="passthrough").set_output(transform="pandas")],
    "keys renamed": lambda: [by_position().set_output(transform="pandas")],
    "keys in an array": lambda: [by_position()],
    "keys named": lambda: [make_column_transformer(("passthrough", [*KEYS, "price"]))],
    "date beside numbers": lambda: [
        make_column_transformer(("passthrough", ["date"]), (StandardScaler(), ["price"])),
        StandardScaler(),
    ],
    "keys beside a sparse matrix": lambda: [
        make_column_transformer(
            ("passthrough", KEYS), (OneHotEncoder(), ["offer"]), sparse_threshold=1
        )
    ],
    "ufunc": lambda: [only(*KEYS, "price"), FunctionTransformer(np.positive)],
    "frozen": lambda: [only(*KEYS, "price"), FrozenEstimator(StandardScaler().fit(X[["price"]]))],
    "selector": lambda: [
        make_column_transformer((StandardScaler(), make_column_selector(dtype_include=float)))
    ],
    "sparse": lambda: [
        make_column_transformer((OneHotEncoder(), ["store", "offer"]), sparse_threshold=1),
        MaxAbsScaler(),
    ],
    "reset index": lambda: [FunctionTransformer(lambda X: X.reset_index(drop=True))],
    "sorted": lambda: [FunctionTransformer(lambda X: X.sort_values("price"))],
    "scaler": lambda: [
        only(*KEYS, "price"),
        "passthrough",
        StandardScaler(),
        only("date", "price"),
    ],
    "nested": lambda: [make_pipeline(columns(), StandardScaler())],
    "nested twice": lambda: [make_forecast_pipeline(columns(), StandardScaler())],
}


@pytest.mark.parametrize("steps", STEPS)
def test_keys_and_times_reach_the_forecaster_whatever_the_steps_return(steps):
    rows = X.sample(frac=1, random_state=0)
    train, test = rows[EARLY[rows.index]], rows[~EARLY[rows.index]]
    pipeline = make_forecast_pipeline(*STEPS[steps](), Recorder(series_columns="store"))
    pipeline.fit(train, y[train.index])
    assert_frame_equal(pipeline[-1].seen_[KEYS], train[KEYS])
    bare = SeasonalNaiveForecaster(series_columns="store").fit(train, y[train.index])
    assert_series_equal(pipeline.forecast(7, test), bare.forecast(7))
    seen = pipeline[-1].seen_
    assert_frame_equal(seen, pipeline[:-1].transform(test))
    for name in seen.filter(like="price"):
        assert np.corrcoef(seen[name], test["price"])[0, 1] == pytest.approx(1)
    assert not any(column.equals(seen["store"]) for _, column in seen.drop(columns=KEYS).items())
    assert_series_equal(pipeline.forecast(7), bare.forecast(7))


@pytest.mark.parametrize("indexed", [False, True])
def test_each_method_answers_as_the_bare_forecaster(indexed):
    rows = X.set_index(KEYS) if indexed else X
    target, early = y.set_axis(rows.index), EARLY.to_numpy()
    step = make_column_transformer(
        (FunctionTransformer(np.log), ["price", "footfall"]),
        remainder="passthrough",
    )
    by_hand = rows.assign(price=np.log(rows["price"]), footfall=np.log(rows["footfall"]))
    by_hand = by_hand[["price", "footfall", *rows.columns.drop(["price", "footfall"])]]
    settings = {"past_features": "footfall", "series_columns": None if indexed else "store"}
    pipeline = make_forecast_pipeline(step, model(**settings)).fit(rows[early], target[early])
    bare = model(**settings).fit(by_hand[early], target[early])
    assert_allclose(pipeline.predict(rows[~early]), bare.predict(by_hand[~early]))
    assert_allclose(
        pipeline.predict_quantiles(rows[~early], [0.3]),
        bare.predict_quantiles(by_hand[~early], [0.3]),
    )
    assert pipeline.score(rows[~early], target[~early]) == pytest.approx(
        bare.score(by_hand[~early], target[~early])
    )

    for each, table in ((pipeline, rows), (bare, by_hand)):
        each.update(table[~early].drop(columns=["area", "footfall"]), target[~early]).drop_series(
            "b"
        )
    future = pipeline.future_frame(3)
    assert_frame_equal(future, bare.future_frame(3)[list(rows)])
    future = future.assign(price=2.0, offer="none")
    logged = bare.future_frame(3).assign(price=np.log(2), offer="none")
    before = joblib.hash(pipeline)
    for given in (future, future.drop(columns=["area", "footfall"])):
        for method in ("forecast", "forecast_quantiles", "sample"):
            ours, theirs = (
                getattr(m, method)(3, x, series="c") for m, x in ((pipeline, given), (bare, logged))
            )
            assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs))
        assert_allclose(pipeline.explain(3, given), bare.explain(3, logged))
    assert joblib.hash(pipeline) == before


def test_the_best_of_a_search_forecasts_and_its_scores_mind_the_gap():
    cv = PanelTimeSeriesSplit(2, test_size=5, gap=3, series_columns="store")
    pipeline = ForecastPipeline([("columns", columns()), ("model", model())])
    grid = {"model__season_length": [None, 7]}
    search = GridSearchCV(
        pipeline, grid, cv=cv, scoring="neg_mean_absolute_error", error_score="raise"
    )
    best = search.fit(X[EARLY], y[EARLY]).best_estimator_
    folds = backtest(best, X[EARLY], y[EARLY], cv=cv)
    assert search.best_score_ == pytest.approx(-(folds["actual"] - folds["forecast"]).abs().mean())
    forecast = pickle.loads(pickle.dumps(search)).best_estimator_.forecast(7, X[~EARLY])
    assert forecast.index.equals(pd.MultiIndex.from_frame(X.loc[~EARLY, KEYS]))
    assert_allclose(forecast, y[~EARLY], rtol=0.2)


def weekend(X):
    return pd.DataFrame({"weekend": X.index.day_of_week >= 5})


@pytest.mark.parametrize("step", [StandardScaler(), FunctionTransformer(weekend), "passthrough"])
@pytest.mark.parametrize("has_index", [False, True])
def test_a_series_alone_needs_no_X(step, has_index):
    series = y[:70].set_axis(X["date"][:70])
    pipeline = make_forecast_pipeline(step, model(series_columns=None))
    pipeline.fit(series.index[:60] if has_index else None, series[:60]).update(None, series[60:63])
    forecast = pipeline.forecast(7)
    assert_array_equal(forecast, pipeline.predict(series.index[63:]))
    assert pipeline.score(None, series[63:]) == pipeline.score(series.index[63:], series[63:])
    assert pipeline.future_frame(7).shape == (7, 0)


def test_arrays_go_through_as_in_a_plain_pipeline():
    rows, target = X[["price", "footfall"]].to_numpy()[:70], y.to_numpy()[:70]
    steps = FunctionTransformer(lambda X: X[:, :1]), model(series_columns=None)
    ours, plain = (
        clone(make(*steps)).fit(rows[:60], target[:60])
        for make in (make_forecast_pipeline, make_pipeline)
    )
    assert_array_equal(ours.forecast(10, rows[60:]), plain.predict(rows[60:]))
    assert ours.future_frame(3).shape == (3, 2)


def test_absent_regressors_are_named():
    pipeline = make_forecast_pipeline(columns(), model()).fit(X[EARLY], y[EARLY])
    with pytest.raises(ValueError, match=r"past_features names 'offer'.*offer_flyer.*instead"):
        make_forecast_pipeline(columns(), model(past_features="offer")).fit(X, y)
    assert len(pipeline.forecast(7, X.loc[~EARLY, [*KEYS, "price", "offer"]])) == 21
    with pytest.raises(ValueError, match="X must give their values"):
        pipeline.forecast(7)
    with pytest.raises(ValueError, match=r"X lacks the columns \['price'\]"):
        pipeline.forecast(7, X[~EARLY].drop(columns="price"))
    with pytest.raises(ValueError, match=r"NaN in the regressors.*price"):
        pipeline.forecast(7, pipeline.future_frame(7).assign(offer="none"))


def test_a_past_feature_cannot_leak_through_a_step():
    rows = X[[*KEYS, "price", "footfall"]]
    step = PolynomialFeatures(interaction_only=True, include_bias=False)
    pipeline = make_forecast_pipeline(step, model(past_features="footfall")).fit(
        rows[EARLY], y[EARLY]
    )
    with pytest.raises(ValueError, match=r"\['price footfall'\].*past_features"):
        pipeline.predict(rows[~EARLY])
    pipeline[-1].set_params(past_features=["footfall", "price footfall"])
    future = pipeline.fit(rows[EARLY], y[EARLY]).future_frame(2).assign(price=2.5)
    assert np.isfinite(pipeline.forecast(2, future)).all()


def test_static_columns_follow_new_series_and_changes():
    pipeline = make_forecast_pipeline(columns(), Recorder(series_columns="store"))
    is_new = X["store"] == "a"
    pipeline.fit(X[EARLY & ~is_new], y[EARLY & ~is_new]).update(
        X[EARLY & is_new], y[EARLY & is_new]
    )
    assert dict(pipeline.future_frame(1)[["store", "area"]].values) == {
        "a": 100,
        "b": 140,
        "c": 180,
    }
    pipeline.drop_series("a").update(X[EARLY & is_new].assign(area=7), y[EARLY & is_new])
    assert pipeline.future_frame(1, series="a")["area"].item() == 7
    assert pipeline.update(X[~EARLY], y[~EARLY]).future_frame(1)["area"].isna().all()


@pytest.mark.parametrize("in_columns", [False, True])
def test_update_moves_the_state_of_each_series_in_a_step_or_else_nothing(in_columns):
    reservoir = ReservoirTransformer(n_units=3, scale_inputs=False)
    step = make_column_transformer((reservoir, ["price"])) if in_columns else reservoir
    rows, first = X[[*KEYS, "price"]], X["date"] < "2024-02-20"
    pipeline = make_forecast_pipeline(clone(step), Recorder(series_columns="store"))
    pipeline.fit(rows[first], y[first])
    later, before = EARLY & ~first, joblib.hash(pipeline[0])
    with pytest.raises(ValueError, match="infinity"):
        pipeline.update(rows[later], y[later] * np.inf)
    assert joblib.hash(pipeline[0]) == before
    pipeline.update(rows[later], y[later]).forecast(7, rows[~EARLY])
    expected = clone(reservoir).fit_transform(rows.set_index(KEYS))[~EARLY]
    assert_allclose(pipeline[-1].seen_.drop(columns=KEYS), expected)


def test_a_failed_fit_changes_nothing():
    pipeline = make_forecast_pipeline(columns(), Recorder(series_columns="store")).fit(X, y)
    before = joblib.hash(pipeline)
    with pytest.raises(ValueError, match="no observation"):
        pipeline.fit(X[EARLY], y[EARLY] * np.nan)
    assert joblib.hash(pipeline) == before
    with pytest.raises(ValueError, match="a row for each row"):
        make_forecast_pipeline(FunctionTransformer(lambda X: X[1:]), model()).fit(X, y)


def test_a_step_may_parse_the_dates():
    rows = X.assign(date=X["date"].dt.strftime("%d/%m/%Y"))
    parse = FunctionTransformer(lambda X: X.assign(date=pd.to_datetime(X["date"], dayfirst=True)))
    pipeline = make_forecast_pipeline(parse, Recorder(series_columns="store", time_column="date"))
    forecast = pipeline.fit(rows[EARLY], y[EARLY]).forecast(7, rows[~EARLY])
    assert_array_equal(forecast, y[EARLY].groupby(X["store"]).tail(7))


def test_only_the_methods_of_the_final_step_are_there():
    names = "forecast", "update", "impute", "predict_proba", "transform"
    finals = [model(), LatentODEForecaster(), Ridge(), LogisticRegression(), SimpleImputer()]
    found = [
        [n for n in names if hasattr(make_forecast_pipeline(StandardScaler(), f), n)]
        for f in finals
    ]
    assert found == [[*names[:2]], [*names[:3]], [], ["predict_proba"], ["transform"]]
    with pytest.raises(NotFittedError):
        make_forecast_pipeline(StandardScaler(), model()).forecast(3)


def test_the_latent_odes_own_methods_are_passed_on():
    rows, target = X[:70].set_index("date")[["price"]], y[:70].mask(y.index[:70] == 9).to_numpy()
    pipeline = make_forecast_pipeline(StandardScaler(), LatentODEForecaster(dynamics="linear"))
    path = pipeline.fit(rows, target).latent_path(rows[:5])
    assert_array_equal(path, pipeline[-1].latent_path(pipeline[:-1].transform(rows[:5])))
    assert_array_equal(pipeline.vector_field(path), pipeline[-1].vector_field(path))
    assert np.isfinite(pipeline.impute()).all()


def test_a_regressor_goes_on_learning_behind_a_step_with_a_state():
    rows, target = X[["price"]].to_numpy(), y.to_numpy()
    pipeline = make_forecast_pipeline(
        ReservoirTransformer(n_units=3), EchoStateRegressor(n_units=4)
    )
    step, final = clone(pipeline.fit(rows[:99], target[:99]))
    final.fit(step.fit_transform(rows[:99]), target[:99])
    final.partial_fit(step.transform(rows[99:150]), target[99:150])
    expected = final.predict(step.update(rows[99:150]).transform(rows[150:]))
    assert_array_equal(
        pipeline.partial_fit(rows[99:150], target[99:150]).predict(rows[150:]), expected
    )


def test_the_columns_of_holidays_and_of_totals_reach_a_hierarchy():
    rows = X.assign(land=X["store"].map({"a": "DE", "b": "US", "c": "DE"}), chain=X["store"] < "c")
    final = HierarchicalForecaster(model(holidays="land"), levels=[[], ["chain"]])
    step = make_column_transformer(("passthrough", ["price", "offer"]))
    pipeline = make_forecast_pipeline(step, clone(final)).fit(rows[EARLY], y[EARLY])
    bare = final.fit(rows[EARLY].drop(columns=["area", "footfall"]), y[EARLY])
    later = rows.loc[~EARLY, [*KEYS, "price", "offer"]]
    assert_series_equal(pipeline.forecast(7, later), bare.forecast(7, later))
    assert list(pipeline.future_frame(1)["land"]) == ["DE", "US", "DE"]


def test_a_pipeline_may_be_the_final_step():
    inner = make_forecast_pipeline(StandardScaler(), model())
    flat = make_forecast_pipeline(columns(), *clone(inner))
    nested = make_forecast_pipeline(columns(), inner)
    for each in (flat, nested):
        each.fit(X[EARLY], y[EARLY]).update(X[~EARLY], y[~EARLY])
    assert_frame_equal(flat.future_frame(2), nested.future_frame(2))
    future = flat.future_frame(2).assign(price=2, offer="none")
    assert_series_equal(flat.forecast(2, future), nested.forecast(2, future))


class Counted(TransformerMixin, BaseEstimator):
    n_fits = 0

    def fit(self, X, y=None, weight=None):
        Counted.n_fits += 1
        self.weight_ = weight
        return self

    def transform(self, X, shift=0):
        return X[["price"]].to_numpy() + shift


def test_transformers_are_cached(tmp_path):
    pipeline = make_forecast_pipeline(
        by_position(), Recorder(series_columns="store"), memory=str(tmp_path)
    )
    seen = [clone(pipeline).fit(X, y)[-1].seen_ for _ in range(2)]
    assert_frame_equal(*seen)
    before = Counted.n_fits
    for length in (1, 7):
        final = Recorder(series_columns="store", season_length=length)
        fitted = make_forecast_pipeline(Counted(), final, memory=str(tmp_path)).fit(X, y)
        assert len(fitted.predict(X)) == len(X)
    assert (Counted.n_fits - before, type(fitted[0])) == (1, Counted)


def test_metadata_reaches_the_steps():
    final = Recorder(series_columns="store")
    assert make_forecast_pipeline(Counted(), final).fit(X, y, counted__weight=2)[0].weight_ == 2
    with sklearn.config_context(enable_metadata_routing=True):
        step = Counted().set_fit_request(weight=True).set_transform_request(shift=True)
        pipeline = make_forecast_pipeline(step, final.set_score_request(sample_weight=True))
        pipeline.fit(X, y, weight=3).predict(X, shift=10)
        assert (step.weight_, final.seen_[0].min() > 12) == (3, True)
        assert pipeline.score(X, y, sample_weight=y) != pipeline.score(X, y)


def test_it_is_a_pipeline_in_all_else():
    ours, plain = (
        make(columns(), Ridge()).fit(X, y) for make in (make_forecast_pipeline, make_pipeline)
    )
    assert_allclose(ours.predict(X), plain.predict(X))
    assert ours.get_params().keys() == plain.get_params().keys()
    assert list(ours[:-1].transform(X)) == list(plain[:-1].get_feature_names_out())
    assert "ForecastPipeline" in estimator_html_repr(ours)
    assert b"skreservoir." not in pickle.dumps(ours)
