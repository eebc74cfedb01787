"""Many series under one model."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.forecasting.series import fit, panel, promoted, shops, weekly, weekly_signal


@pytest.fixture(scope="module")
def fitted(make_quick):
    return fit(make_quick(), shops())


def test_each_series_is_forecast_from_its_own_end(make):
    y = panel(long=weekly(74), short=weekly(5, 1, start="2024-02-02"), single=weekly(1, 2))
    model = fit(make(), y)
    forecast = model.forecast(3)
    assert (forecast.name, forecast.index.names) == ("orders", ["shop", "date"])
    for shop in ("long", "short", "single"):
        assert forecast[shop].index[0] == y[shop].index[-1] + pd.Timedelta(days=1)
    assert forecast.between(70, 130).all()
    assert np.isfinite(model.forecast_quantiles(3).to_numpy()).all()


def test_the_order_of_rows_and_series_does_not_matter(make_quick, fitted):
    shuffled = shops().sample(frac=1, random_state=0)
    pd.testing.assert_series_equal(fit(make_quick(), shuffled).forecast(7), fitted.forecast(7))


def test_a_series_is_answered_the_same_alone(fitted):
    forecast = fitted.forecast(7)
    rows = [20, 8, 9, 8]
    assert_allclose(fitted.predict(forecast.index[rows]), forecast.iloc[rows], rtol=1e-7)


def test_the_scale_of_one_series_does_not_reach_the_others(make_quick, fitted):
    y = shops()
    y.loc[["b"]] *= 1e6
    forecast = fit(make_quick(), y).forecast(7)
    assert_allclose(forecast / np.repeat([1, 1e6, 1], 7), fitted.forecast(7), rtol=1e-5)


def test_a_new_series_is_refused_until_update_brings_it(fitted):
    model, new = copy.deepcopy(fitted), panel(aa=7 * weekly(63, 3))
    with pytest.raises(ValueError, match=r"Unknown series \['aa'\].*update"):
        model.predict(new.index[56:])
    model.update(new.index[:56], new[:56])
    assert_allclose(
        model.predict(new.index[56:]), 7 * weekly_signal(new["aa"].index[56:]), rtol=0.04
    )
    assert_allclose(model.forecast(7).drop("aa"), fitted.forecast(7), rtol=1e-7)


def test_an_update_of_one_series_moves_only_its_origin(fitted):
    later = panel(b=3 * weekly(66, 1, start="2024-01-10")[62:])
    forecast = copy.deepcopy(fitted).update(later.index, later).forecast(2)
    assert forecast["b"].index[0] == later["b"].index[-1] + pd.Timedelta(days=1)
    assert_allclose(forecast.drop("b"), fitted.forecast(2).drop("b"), rtol=1e-7)


def test_regressors_of_a_panel_land_on_their_series(make):
    (Xa, ya), (Xb, yb) = promoted(seed=0), promoted(seed=5)
    X, y = panel(a=Xa[:140], b=Xb[:140]), panel(a=ya[:140], b=yb[:140])
    forecast = make().fit(X, y).forecast(14, panel(b=Xb[140:], a=Xa[140:]))
    assert_allclose(forecast, panel(a=ya[140:], b=yb[140:]), atol=2.5)


def test_rows_without_ids_name_set_output(make_quick):
    y = shops()
    X = pd.DataFrame({"price": np.random.default_rng(0).normal(size=len(y))}, y.index)
    pipeline = make_pipeline(StandardScaler(), make_quick()).fit(X, y)
    assert pipeline.score(X, y) > 0.9
    with pytest.raises(ValueError, match="set_output"):
        pipeline.predict(X)


@pytest.mark.parametrize(("n_stores", "hyper"), [(2, 1), (3, 1), (6, 2)])
def test_a_new_store_borrows_by_the_columns_that_set_a_level(make_quick, n_stores, hyper):
    levels = np.array([0.02, 0.2, 1, 10])
    y = pd.concat(
        {
            (store, item): level * hyper ** (store % 2) * weekly(42, 4 * store + item)
            for store in range(n_stores + 1)
            for item, level in enumerate(levels)
        },
        names=["store", "item"],
    )
    store = y.index.get_level_values("store")
    X = pd.DataFrame(
        {"region": (store % 3).astype(str), "format": (store % 2).astype(str), "size": 50 * store},
        y.index,
    )
    forecast = make_quick().fit(X, y.where(store < n_stores)).forecast(7).loc[n_stores]
    assert_allclose(forecast.groupby("item").mean(), 100 * levels, rtol=0.05)


def test_the_paths_of_a_series_do_not_depend_on_what_else_is_asked_for(make_quick):
    shock = np.random.default_rng(9).normal(0, 10, 70)
    y = panel(**{f"s{i}": weekly(70, i) + shock for i in range(8)}, new=weekly(70) * np.nan)
    model = fit(make_quick(), y)
    paths = model.sample(9, n_paths=200)
    assert np.corrcoef(paths.loc["s1"].iloc[0], paths.loc["s2"].iloc[0])[0, 1] > 0.5
    for series in ("s5", "new", ["s2", "s7"]):
        some = model.sample(4, n_paths=200, series=series)
        assert_allclose(some, paths.loc[some.index], rtol=1e-6)
