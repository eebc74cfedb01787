"""What the default model learns from runs of a system, from doses and from populations."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

from skreservoir import LatentODEForecaster
from tests.latent_ode.systems import levels, noisy, pendulum, predators, rmse, runs, van_der_pol

CLEAN = runs(predators, [0.4, 0.4], [3, 3], n_runs=24)
RUN, TIME = levels(CLEAN)
REGIONS = {
    "gap": (RUN < 8) & (TIME > 4) & (TIME < 7),
    "past": (RUN >= 8) & (RUN < 16) & (TIME < 2.5),
    "ahead": TIME > 10,
}
SEEN = noisy(CLEAN)[~np.any(list(REGIONS.values()), axis=0)]


@pytest.fixture(scope="module")
def fitted():
    return LatentODEForecaster().fit(SEEN.index, SEEN)


@pytest.mark.parametrize("region", REGIONS)
def test_one_field_serves_each_region_and_its_bands_cover(fitted, region):
    clean = CLEAN[REGIONS[region]]
    assert rmse(fitted.predict(clean.index), clean) < 0.05
    low, high = np.moveaxis(fitted.predict_quantiles(clean.index, (0.05, 0.95)), -1, 0)
    draws = np.stack([noisy(CLEAN, seed)[REGIONS[region]] for seed in range(2, 22)])
    assert 0.84 < np.mean((low < draws) & (draws < high)) < 0.96


def test_the_vector_field_is_the_true_one_in_the_data_s_units(fitted):
    path = fitted.latent_path(CLEAN.index)
    assert rmse(path, CLEAN) < 0.05
    exact = pd.DataFrame(np.transpose(predators(0, path.T)))
    assert rmse(fitted.vector_field(path) / fitted.calendar_.step, exact) < 0.05


def test_nothing_runs_away_far_from_the_data(fitted):
    asked = pd.MultiIndex.from_product([range(24), [-20.0, 60.0]])
    margin = (SEEN.max() - SEEN.min()).to_numpy() / 2
    assert (np.abs(fitted.predict(asked) - (SEEN.min().to_numpy() + margin)) < 2 * margin).all()
    assert np.isfinite(fitted.predict_quantiles(asked)).all()
    assert np.abs(fitted.vector_field([[1e6, -1e6]])).max() < 100


def test_a_row_depends_on_no_other_row_or_series_asked_for(fitted):
    asked = pd.MultiIndex.from_tuples([(3, -1.0), (3, 5.0), (3, 12.3), (3, 19.0), (9, 0.5)])
    singly = [fitted.predict_quantiles(asked[[i]]) for i in range(len(asked))]
    assert_allclose(fitted.predict_quantiles(asked), np.vstack(singly), rtol=1e-7)


def test_paths_have_the_quantiles_spread_and_errors_that_last(fitted):
    asked = pd.MultiIndex.from_product([[3], [30.0, 30.05]])
    paths = fitted.sample(2, asked, n_paths=4000)["x"]
    bands = fitted.predict_quantiles(asked, (0.1, 0.9))[:, 0]
    assert_allclose(
        np.ptp(paths.quantile([0.1, 0.9], axis=1), axis=0), np.ptp(bands, axis=1), rtol=0.1
    )
    assert np.corrcoef(paths)[0, 1] > 0.1


def test_new_runs_are_forecast_from_few_rows_from_one_target_or_from_none(fitted):
    new = runs(predators, [0.6, 0.6], [2.5, 2.5], n_runs=3, seed=5).rename(
        lambda i: i + 50, level=0
    )
    (run, time), y = levels(new), noisy(new)
    y.loc[run == 51, "y"] = y.loc[run == 52] = np.nan
    given = y[np.where(run == 50, time < 3, time < 10)]
    model = copy.deepcopy(fitted).update(given.index, given)
    assert rmse(model.predict(new[run == 50].index), new[run == 50]) < 0.3
    assert rmse(model.impute().loc[51, "y"].to_numpy(), new.loc[51, "y"].loc[:10]) < 0.1
    low, middle, high = model.predict_quantiles(new.loc[[52]].index[:1], (0.05, 0.5, 0.95)).T
    assert_allclose(middle, 1.7, atol=0.7)
    assert (high - low > 1.5).all()


def test_rows_far_beyond_the_range_seen_are_learned(fitted):
    far = (
        SEEN.loc[[20]].rename({20: 99}, level=0) * 0
        + [50, 70]
        + noisy(SEEN.loc[[20]]).to_numpy() / 100
    )
    model = copy.deepcopy(fitted).set_params(max_iter=3).update(far.index, far)
    assert_allclose(model.predict(pd.MultiIndex.from_tuples([(99, 11.0)])), [[50, 70]], rtol=0.1)


def test_one_wild_value_does_not_bend_a_path(fitted):
    wild = SEEN.loc[[20]].iloc[[10]] + 3
    model, asked = copy.deepcopy(fitted).update(wild.index, wild), CLEAN.loc[[20]].index
    assert_allclose(model.predict(asked), fitted.predict(asked), atol=0.05)


def test_a_value_typed_a_thousand_times_too_large_does_not_set_the_scale():
    y = SEEN.copy()
    y.iloc[200, 0] *= 1000
    assert rmse(LatentODEForecaster().fit(y.index, y).predict(CLEAN.index), CLEAN) < 0.05


def test_runs_that_grow_in_straight_lines_go_on():
    rng = np.random.default_rng(0)
    lines = pd.DataFrame(rng.uniform(1, 2, (20, 1)) * np.arange(60))
    y = (lines.iloc[:, :30] + rng.normal(0, 0.3, (20, 30))).stack()
    assert_allclose(
        LatentODEForecaster().fit(None, y).forecast(30), lines.iloc[:, 30:].stack(), rtol=0.05
    )


def test_a_saved_field_gives_the_same_answers(fitted):
    opened, asked = pickle.loads(pickle.dumps(fitted)), CLEAN.index[:50]
    assert_array_equal(opened.predict_quantiles(asked), fitted.predict_quantiles(asked))


def test_a_hidden_coordinate_is_found():
    clean = runs(pendulum, [-2.7, -0.5], [2.7, 0.5])["x"]
    is_later = clean.index.get_level_values("time") > 10
    model = LatentODEForecaster().fit(clean.index[~is_later], noisy(clean)[~is_later])
    assert len(model.latent_names_) == 2
    assert rmse(model.predict(clean.index[is_later]), clean[is_later]) < 0.1


def test_many_targets_share_a_few_coordinates():
    mixing = np.random.default_rng(0).normal(size=(2, 9))
    clean, is_later = CLEAN @ pd.DataFrame(mixing, ["x", "y"]), REGIONS["ahead"]
    model = LatentODEForecaster().fit(clean.index[~is_later], noisy(clean)[~is_later])
    assert len(model.latent_names_) <= 4
    assert rmse(model.predict(clean.index[is_later]), clean[is_later]) < 0.1


def growth(n_runs=30):
    """Logistic runs, each with a rate of its own, of which the first ten are cut short."""
    rng = np.random.default_rng(0)
    time, rate = np.sort(rng.uniform(0, 14, (n_runs, 25))), rng.uniform(0.3, 0.9, (n_runs, 1))
    index = pd.MultiIndex.from_arrays([np.repeat(range(n_runs), 25), time.ravel()])
    clean = pd.Series((1 / (1 + 9 * np.exp(-rate * time))).ravel(), index)
    run, time = levels(clean)
    return pd.DataFrame({"rate": rate.repeat(25)}, index), clean, (run < 10) & (time > 4)


@pytest.mark.parametrize(("columns", "limit"), [(["rate"], 0.1), ([], 0.25)])
def test_a_series_own_rate_is_read_from_a_static_column_or_from_its_rows(columns, limit):
    X, clean, is_later = growth()
    model = LatentODEForecaster().fit(X[columns][~is_later], noisy(clean)[~is_later])
    assert rmse(model.predict(X[columns][is_later]), clean[is_later]) < limit


@pytest.mark.parametrize(
    "index", [pd.Index(np.arange(200) / 2), pd.date_range("2024", periods=200)]
)
def test_doses_on_unmeasured_rows_have_their_full_effect(index):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"dose": (rng.random(200) < 0.1) * rng.uniform(5, 10, 200)}, index)
    X.iloc[170] = 40
    clean = pd.Series(np.convolve(X["dose"], 0.8 ** np.arange(200))[:200], index)
    y = (clean + rng.normal(0, 0.1, 200)).mask(X["dose"] > 0)
    model = LatentODEForecaster().fit(X.iloc[:160], y.iloc[:160])
    assert_allclose(model.forecast(40, X.iloc[160:]), clean.iloc[160:], rtol=0.05, atol=0.2)


def oral(dose):
    """Two doses on rows of their own, with NaN in the other rows, at nominal times."""
    time = np.array([0, 0.5, 1, 2, 4, 8, 12, 12.5, 13, 16, 24])
    since = np.maximum(time[:, None] - [0, 12], 0)
    clean = dose / 100 * (np.exp(-0.15 * since) - np.exp(-1.5 * since)).sum(axis=1)
    return pd.DataFrame(
        {"dose": np.where(time % 12 + time // 24, np.nan, dose), "clean": clean}, time
    )


def test_a_new_subject_of_a_dose_ranging_study_is_forecast_from_its_doses_alone():
    study = pd.concat({i: oral(100.0 * 2 ** (i % 3)) for i in range(12)})
    y = (study["clean"] + np.random.default_rng(0).normal(0, 0.03, len(study))).mask(
        study["dose"] > 0
    )
    new = pd.concat({99: oral(300.0)}).fillna(0)
    model = (
        LatentODEForecaster().fit(study[["dose"]], y).update(new[["dose"]], new["clean"] * np.nan)
    )
    assert_allclose(model.predict(new[["dose"]]), new["clean"], atol=0.15)


def test_a_useless_price_that_has_hardly_varied_does_no_harm_when_it_moves():
    X = pd.DataFrame({"price": 9.99}, SEEN.index)
    X.iloc[[50, 200, 400]] = 9.98
    later = CLEAN[REGIONS["ahead"]]
    forecast = (
        LatentODEForecaster().fit(X, SEEN).predict(pd.DataFrame({"price": 10.99}, later.index))
    )
    assert rmse(forecast, later) < 0.2


def test_a_regressor_holds_between_irregular_rows():
    rng = np.random.default_rng(0)
    time, heat = np.cumsum(rng.uniform(0.2, 2, 150)), rng.uniform(1, 5, 15).repeat(10)
    clean = np.zeros(150)
    for i, kept in enumerate(np.exp(-np.diff(time) / 4)):
        clean[i + 1] = kept * clean[i] + (1 - kept) * heat[i]
    X, y = pd.DataFrame({"heat": heat}, time), pd.Series(clean + rng.normal(0, 0.03, 150), time)
    model = LatentODEForecaster().fit(X.iloc[:120], y.iloc[:120])
    assert_allclose(model.predict(X.iloc[120:]), clean[120:], atol=0.05)


def test_a_past_feature_stands_in_for_an_unmeasured_target():
    y = SEEN["x"].mask(
        (SEEN.index.get_level_values("run") == 20) & (SEEN.index.get_level_values("time") > 1)
    )
    model = LatentODEForecaster(past_features=["y"]).fit(SEEN[["y"]], y)
    later = CLEAN.loc[[20], "x"].loc[:, 10:]
    assert rmse(model.predict(later.index), later) < 0.15


def test_shops_of_different_sizes_keep_their_own_units():
    rng = np.random.default_rng(0)
    walks = np.exp(rng.normal(0, 0.02, (60, 8)).cumsum(axis=0)) * rng.uniform(1, 100, 8)
    y = pd.DataFrame(walks).T.stack()
    larger = y.mask(y.index.get_level_values(0) == 0, 1e6 * y)
    first, second = (LatentODEForecaster().fit(None, each).forecast(5) for each in (y, larger))
    assert_allclose(first.loc[1:], second.loc[1:], rtol=1e-6)


def test_the_structural_model_of_targets_that_oscillate_together_beats_their_mean():
    time = np.arange(90) / 4
    starts = np.random.default_rng(0).uniform(-2, 2, (20, 2))
    paths = [solve_ivp(van_der_pol, time[[0, -1]], start, t_eval=time).y.T for start in starts]
    clean = pd.concat(dict(enumerate(map(pd.DataFrame, paths))))
    is_later = clean.index.get_level_values(1) >= 60
    model = LatentODEForecaster(dynamics="linear").fit(None, noisy(clean)[~is_later])
    assert rmse(model.forecast(30).to_numpy(), clean[is_later]) < 0.8


def test_a_weekly_pattern_costs_no_solve():
    index = pd.date_range("2024", periods=200)
    y = pd.Series(
        100 + 30 * (index.day_of_week < 5) + np.random.default_rng(0).normal(size=200), index
    )
    model = LatentODEForecaster().fit(index, y)
    assert model.n_forward_evals_ == 0
    assert_array_equal(
        model.forecast(7), LatentODEForecaster(dynamics="linear").fit(index, y).forecast(7)
    )


FEW = SEEN.loc[18:]


@cache
def forecast(**settings):
    model = LatentODEForecaster(**{"dynamics": "neural", "latent_dim": 2} | settings)
    return model.fit(FEW.index, FEW).predict(CLEAN.loc[18:].index)


@pytest.mark.parametrize(
    "change",
    [
        {"latent_dim": 1},
        {"hidden_units": 3},
        {"max_iter": 1},
        {"method": "euler"},
        {"step_size": 0.2},
        {"scaling": "series"},
        {"random_state": 1},
    ],
    ids=str,
)
def test_each_setting_changes_the_forecast_visibly(change):
    assert np.abs(forecast(**change) - forecast()).max() > 0.002


def test_a_warm_start_keeps_the_form_and_takes_fewer_steps(fitted):
    model = copy.deepcopy(fitted).set_params(warm_start=True).fit(SEEN.index, SEEN)
    assert model.n_iter_ < fitted.n_iter_ / 2
    assert rmse(model.predict(CLEAN.index), CLEAN) < 0.05
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(SEEN.index, SEEN["x"])


def test_too_fine_a_grid_is_refused():
    with pytest.raises(ValueError, match="Raise step_size"):
        forecast(step_size=1e-9)
