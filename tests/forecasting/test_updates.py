"""The nightly job: corrections, late rows, reruns, and series that begin or end."""

import copy
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

from skreservoir import EchoStateForecaster, LatentODEForecaster
from skreservoir.exceptions import UnseenValueWarning
from tests.forecasting.series import KEYS, fit, panel, promoted, sales_table, shops, weekly

TABLE = sales_table()
IS_LATE = TABLE["date"] > "2024-04-07"
EARLY, LATE = TABLE[~IS_LATE], TABLE[IS_LATE]


def split(table):
    return table.drop(columns="sales"), table["sales"]


def plan(model, **choice):
    return model.future_frame(7, **choice).assign(offer="none")


def bands(model):
    return model.forecast_quantiles(7, plan(model))


@pytest.fixture(scope="module")
def trained(make_quick):
    return make_quick(series_columns=KEYS, past_features="footfall").fit(*split(EARLY))


def after(model, *tables):
    model = copy.deepcopy(model)
    for table in tables:
        model.update(*split(table))
    return model


NIGHTS = {
    "twice": [LATE, LATE],
    "everything again": [LATE, TABLE],
    "corrected": [LATE.assign(sales=10 * LATE["sales"], offer="flyer"), LATE],
    "filled in": [
        LATE.assign(sales=LATE["sales"].mask(LATE.index % 3 == 0)),
        LATE[LATE.index % 3 == 0],
    ],
    "late": [LATE[LATE.index % 4 > 0], LATE[LATE.index % 4 == 0][::-1]],
    "without optional columns": [LATE, LATE.drop(columns=["footfall", "area", "region"])],
}


@pytest.mark.parametrize("nights", NIGHTS)
def test_it_is_as_if_the_right_rows_had_come_once(trained, nights):
    model, expected = after(trained, *NIGHTS[nights]), after(trained, LATE)
    assert joblib.hash(model.history_) == joblib.hash(expected.history_)
    assert_frame_equal(bands(model), bands(expected), rtol=1e-7)


def test_training_rows_can_be_corrected_filled_and_preceded(make_quick):
    y = weekly(120, noise=2)
    wrong = y[5:].mask(y.index[5:].day == 9) * np.repeat([1, 1.5], [108, 7])
    model = fit(make_quick(), wrong).update(y.index, y)
    assert_allclose(model.forecast(7), fit(make_quick(), y).forecast(7), rtol=0.005)


def test_a_closed_loop_takes_corrections():
    y = pd.Series(np.sin(np.arange(330) / 5), pd.date_range("2024", periods=330))
    model = fit(EchoStateForecaster(strategy="recursive", n_units=30), y[:300])
    expected = copy.deepcopy(model).update(y.index[300:], y[300:]).forecast(9)
    model.update(y.index[300:], -y[300:]).update(y.index[300:], y[300:])
    assert_series_equal(model.forecast(9), expected, rtol=1e-9)


def test_irregular_times_take_a_rerun_and_keep_their_labels():
    time = pd.Index(np.sort(np.random.default_rng(0).uniform(1e3, 1100, 90)), name="t")
    y = pd.Series(np.sin(time), time).mask(np.arange(90) % 9 == 4)
    model = fit(LatentODEForecaster(dynamics="linear"), y.iloc[:70]).update(time[60:], y.iloc[60:])
    assert model.impute().index.tolist() == time.tolist()
    assert model.forecast(2, pd.Index([1100.1, 1100.3])).index.tolist() == [1100.1, 1100.3]


def test_a_late_series_does_not_stop_the_others(trained):
    is_on_time = LATE["store"] == "north"
    model = after(trained, LATE[is_on_time])
    asked = plan(after(trained, LATE))
    expected = after(trained, LATE).forecast(7, asked).loc[["north"]]
    assert_series_equal(model.forecast(7, asked[asked["store"] == "north"]), expected)
    assert_series_equal(model.forecast(7, asked, series=[("north", 2), ("north", 1)]), expected)
    with pytest.raises(ValueError, match=r"no row for 2024-04-08.*'south', 1.*has ended"):
        model.forecast(7, asked)


@pytest.mark.parametrize(
    "series",
    [("south", 1), [("south", 1)], pd.DataFrame({"item": [1], "store": ["south"]})],
    ids=["one", "list", "frame"],
)
def test_each_method_can_be_asked_for_some_series(trained, series):
    X = plan(trained)
    assert_frame_equal(trained.forecast_quantiles(7, X, series=series), bands(trained)[14:21])
    assert trained.sample(7, X, 3, series=series).index.equals(bands(trained).index[14:21])
    assert len(plan(trained, series=series)) == 7


@pytest.mark.parametrize("strategy", ["auto", "recursive"])
def test_a_dropped_series_is_forgotten_and_the_others_stay(make_quick, strategy):
    is_echo = make_quick is EchoStateForecaster
    settings = (
        {"strategy": strategy} if is_echo else {"dynamics": "mlp"} if strategy != "auto" else {}
    )
    model = fit(make_quick(**settings), shops())
    expected, size = model.forecast(5).drop("a"), len(pickle.dumps(model))
    assert model.drop_series("a") is model
    assert_allclose(model.forecast(5), expected, rtol=1e-9)
    assert len(pickle.dumps(model)) < size - 16 * 74
    with pytest.raises(ValueError, match=r"Unknown series \['a'\]"):
        model.forecast(5, series="a")
    again = panel(a=weekly(74))
    assert_allclose(model.update(again.index, again).forecast(5)["a"].mean(), 100, atol=8)


@pytest.mark.parametrize(
    ("ids", "message"),
    [([("west", 1)], "Unknown series"), ("north", "2 key"), (EARLY[KEYS], "every series")],
    ids=["unknown", "partial", "all"],
)
def test_a_bad_drop_loses_nothing(trained, ids, message):
    before = joblib.hash(trained)
    with pytest.raises(ValueError, match=message):
        trained.drop_series(ids)
    assert joblib.hash(trained) == before


def test_a_series_with_no_observation_is_forecast_from_those_like_it(make_quick):
    sizes = {
        f"{kind}{i}": (kind, size * (1 + i / 10))
        for kind, size in [("s", 1), ("l", 20)]
        for i in range(4)
    }
    y = panel(**{name: size * weekly(seed=len(name)) for name, (_, size) in sizes.items()})
    X = pd.DataFrame({"kind": y.index.get_level_values(0).str[0]}, y.index)
    model = make_quick().fit(X, y)
    before, new = model.forecast(7), panel(new=weekly()[-1:] * np.nan)
    model.update(pd.DataFrame({"kind": "l"}, new.index), new)
    assert_allclose(model.forecast(7).drop("new"), before, rtol=1e-9)
    assert_allclose(model.forecast(7)["new"], before["l1"], rtol=0.1)
    low, high = model.forecast_quantiles(7, quantiles=(0.1, 0.9), series="new").T.to_numpy()
    assert (low < 0.8 * before["l0"]).all()
    assert (high > 1.1 * before["l3"]).all()
    paths = model.sample(7, n_paths=2000, series="new")
    assert_allclose(paths.quantile(0.9, axis=1), high, rtol=0.1)

    first_sales = panel(new=3 * weekly(112)[84:])
    assert_allclose(model.update(first_sales.index, first_sales).forecast(7)["new"], 300, rtol=0.15)


def test_a_target_that_one_series_never_measures_comes_from_the_others(make_quick):
    y = panel(**{name: weekly(seed=i) for i, name in enumerate("abc")})
    both = pd.DataFrame({"units": y, "cash": 5 * y.drop("c")})
    forecast = fit(make_quick(), both).forecast(7)
    assert_allclose(forecast.loc["c"], forecast.loc["a"], rtol=0.03)


def test_a_column_that_starts_to_vary_is_learned(make_quick):
    X, y = promoted(294)
    y -= 10 * X["promotion"] * (np.arange(294) < 140)
    X.iloc[:140, 0] = False
    model = make_quick().fit(X[:140], y[:140])
    with pytest.warns(UnseenValueWarning, match="promotion"):
        model.predict(X[140:])
    for week in range(140, 280, 7):
        model.update(X[week : week + 7], y[week : week + 7])
    assert_allclose(model.predict(X[280:]), y[280:], atol=2.5)


def test_shops_that_share_shocks_share_them_in_their_paths(make_quick):
    rng = np.random.default_rng(0)
    values = 200 + 10 * rng.normal(size=(30, 300)) + 10 * rng.normal(size=300)
    y = pd.concat({shop: pd.Series(row, weekly(300).index) for shop, row in enumerate(values)})
    totals = fit(make_quick(), y).sample(5, n_paths=500).groupby(level=1).sum()
    assert_allclose(totals.std(axis=1), np.sqrt(30 * 100 + 30**2 * 100), rtol=0.2)
