"""Long tables as planners have them: keys, categories, static and past columns, and bounds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from skreservoir import metrics
from skreservoir.exceptions import UnseenValueWarning
from skreservoir.model_selection import PanelTimeSeriesSplit, backtest
from tests.forecasting.series import KEYS, fit, promoted, sales_table, weekly, weekly_signal

TABLE = sales_table()
X, Y = TABLE.drop(columns="sales"), TABLE["sales"]


@pytest.fixture(scope="module")
def model(make_quick):
    return make_quick(series_columns=KEYS, past_features="footfall").fit(X, Y)


@pytest.fixture(scope="module")
def plan(model):
    return model.future_frame(7).assign(offer="none")


def test_a_long_table_is_forecast_under_its_keys(model, plan):
    forecast = model.forecast(7, plan)
    assert (forecast.name, forecast.index.names) == ("sales", ["store", "item", "date"])
    assert forecast.index.is_monotonic_increasing
    week = forecast["south", 2]
    assert_allclose(week, 4 * weekly_signal(week.index), rtol=0.03)


LAYOUTS = {
    "index": lambda table: table.set_index([*KEYS, "date"]),
    "dates first": lambda table: table.set_index(["date", *KEYS]),
    "dates between": lambda table: table.set_index(["store", "date", "item"]),
    "dates in the index": lambda table: table.set_index("date"),
    "keys in the index": lambda table: table.set_index(KEYS),
    "one key in the index": lambda table: table.set_index("store"),
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "categories": lambda table: table.astype(dict.fromkeys([*KEYS, "region"], "category")),
    "iso text": lambda table: table.assign(date=table["date"].dt.strftime("%Y-%m-%d")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_layout_of_the_table_does_not_matter(make_quick, model, plan, layout):
    table = LAYOUTS[layout](TABLE)
    keys = KEYS if set(KEYS) & set(table) else None
    other = make_quick(series_columns=keys, past_features=["footfall"])
    future = other.fit(table.drop(columns="sales"), table["sales"]).future_frame(7)
    assert (list(future), future.index.names) == (list(table)[:-1], table.index.names)
    for asked in (future.assign(offer="none"), plan):
        forecast = other.forecast(7, asked)
        assert forecast.index.tolist() == model.forecast(7, plan).index.tolist()
        assert_allclose(forecast, model.forecast(7, plan), rtol=1e-7)


def test_the_future_frame_has_keys_times_and_static_columns(model):
    future = model.future_frame(2, series=[("south", 1)])
    assert future[["store", "item", "region", "area"]].to_numpy().tolist() == 2 * [
        ["south", 1, "coast", 120]
    ]
    assert future["date"].tolist() == list(pd.date_range("2024-04-22", periods=2))
    assert future[["offer", "footfall"]].isna().all(axis=None)
    assert future.dtypes[["item", "area", "date"]].equals(X.dtypes[["item", "area", "date"]])
    with pytest.raises(ValueError, match=r"NaN in the regressors \['offer'\]"):
        model.forecast(2, future)


def test_each_category_has_its_own_effect(model, plan):
    plain = model.forecast(7, plan)
    for offer, lift in {"flyer": 1.1, "display": 1.3}.items():
        day = plan.assign(offer=np.where(plan["date"] == "2024-04-24", offer, "none"))
        ratio = (model.forecast(7, day) / plain).xs("2024-04-24", level="date")
        assert_allclose(ratio, lift, atol=0.04)


def test_an_unseen_category_warns_and_acts_as_unknown(model, plan):
    with pytest.warns(UnseenValueWarning, match="'offer' had no.*radio"):
        forecast = model.forecast(7, plan.assign(offer="radio"))
    assert (forecast / model.forecast(7, plan)).between(0.97, 1.15).all()


def test_blank_is_the_usual_day_in_a_column_of_events(make_quick):
    X, y = promoted()
    events = X["promotion"].map({True: "fair"}).to_frame("event")
    assert_allclose(
        make_quick().fit(events[:140], y[:140]).predict(events[140:]), y[140:], atol=2.5
    )


def test_static_and_past_columns_need_not_be_given_again(model, plan):
    expected = model.forecast(7, plan)
    assert_series_equal(model.forecast(7, plan[[*KEYS, "date", "offer"]]), expected)
    assert_series_equal(model.forecast(7, plan.assign(footfall=1e6)), expected)
    with pytest.warns(UnseenValueWarning, match="'area' has never changed"):
        assert_series_equal(model.forecast(7, plan.assign(area=1)), expected)


def test_a_copy_of_y_among_the_past_features_does_not_leak(make_quick):
    y = weekly(noise=5)
    folds = backtest(
        make_quick(past_features="copy"), y.to_frame("copy"), y, cv=TimeSeriesSplit(2, test_size=7)
    )
    assert (folds["actual"] - folds["forecast"]).abs().mean() > 2.5


def test_regressors_may_be_unknown_in_the_history(make):
    X, y = promoted()
    holed = X.astype(float).mask(np.random.default_rng(3).random(X.shape) < 0.1)
    assert_allclose(make().fit(holed[:140], y[:140]).predict(X[140:]), y[140:], atol=3)


def test_a_search_and_a_backtest_take_a_long_table(make_quick):
    model = make_quick(series_columns=KEYS, past_features="footfall")
    cv = PanelTimeSeriesSplit(2, test_size=7, series_columns=KEYS)
    scorer = metrics.make_mase_scorer(Y, season_length=7)
    search = GridSearchCV(model, {"season_length": [None, 7]}, cv=cv, scoring=scorer, refit=False)
    folds = backtest(model.set_params(season_length=7), X, Y, cv=TimeSeriesSplit(2, test_size=7))
    y, scores = TABLE.set_index([*KEYS, "date"])["sales"], []
    for cutoff, fold in folds.groupby("cutoff"):
        index = pd.MultiIndex.from_arrays([*zip(*fold["series"], strict=True), fold["time"]])
        train = y[y.index.get_level_values("date") <= cutoff]
        actual = fold["actual"].set_axis(index)
        scores.append(metrics.mase(actual, fold["forecast"].to_numpy(), train, season_length=7))
    assert search.fit(X, Y).best_params_ == {"season_length": 7}
    assert -search.best_score_ == pytest.approx(np.mean(scores))


@pytest.mark.parametrize(
    ("message", "settings", "changes"),
    [
        ("repeated.*series_columns", {"series_columns": None}, {}),
        ("series_columns='shop'", {"series_columns": "shop"}, {}),
        ("past_features names 'rain'", {"past_features": ["rain"]}, {}),
        ("missing series ids", {}, {"store": X["store"].mask(X.index == 3)}),
        ("not their times.*to_datetime", {}, {"date": X["date"].dt.strftime("%d.%m.%Y")}),
        ("'footfall'.*to_numeric", {}, {"footfall": X["footfall"].map("{:.1f} €".format)}),
        ("'booked' of X holds dates", {"time_column": "date"}, {"booked": X["date"]}),
        ("bounds", {"bounds": (5, 1)}, {}),
    ],
)
def test_an_unclear_table_is_refused(make, message, settings, changes):
    with pytest.raises(ValueError, match=message):
        make(**{"series_columns": KEYS} | settings).fit(X.assign(**changes), Y)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d %b %Y", "%B %d, %Y", "%a %j"])
def test_dates_as_other_text_are_not_taken_for_categories(make, form):
    y = weekly()
    with pytest.raises(ValueError, match=r"pd\.to_datetime"):
        make().fit(pd.DataFrame({"day": y.index.strftime(form)}), y.to_numpy())


def results(model):
    parts = (
        model.forecast(28),
        model.forecast_quantiles(28, quantiles=(0.01, 0.99)),
        model.sample(28, n_paths=50),
    )
    return pd.concat(parts, axis=1).to_numpy()


@pytest.mark.parametrize("digits", [0, 3])
def test_a_ceiling_that_a_series_keeps_reaching_holds(make_quick, digits):
    occupancy = (weekly(200, noise=6) - 8).round(digits).clip(upper=100)
    assert results(fit(make_quick(), occupancy)).max() == 100


@pytest.mark.parametrize(
    "values",
    [np.random.default_rng(0).poisson(1, 300), np.repeat([5.0, 6.0], [50, 100])],
    ids=["counts", "a step"],
)
def test_a_highest_value_alone_is_no_ceiling(make_quick, values):
    assert np.isposinf(make_quick().fit(None, values).bounds_[1]).all()


def test_given_bounds_replace_the_automatic_ones(make_quick):
    y = weekly(noise=4)
    values = results(fit(make_quick(bounds=(95, 105)), y))
    assert (values.min(), values.max()) == (95, 105)
    assert results(fit(make_quick(bounds=(None, None)), y - y.min())).min() < 0


def test_a_series_indexed_by_date_first_gets_its_keys_first(make_quick):
    y = TABLE[TABLE["item"] == 1].set_index(["store", "date"])["sales"]
    model = fit(make_quick(), y.swaplevel())
    assert_series_equal(model.forecast(3), fit(make_quick(), y).forecast(3))
    assert_frame_equal(
        model.future_frame(3),
        pd.DataFrame(index=model.forecast(3).index.swaplevel()),
        check_column_type=False,
    )
