"""Continuous time: irregular rows, gaps, the past, and bounded work."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir import LatentODEForecaster
from skreservoir._latent_ode import batching as rows
from skreservoir._state_space import inference as posterior

quick = partial(LatentODEForecaster, max_iter=3)
linear = partial(LatentODEForecaster, dynamics="linear")


def wave(time):
    return 5 + 2 * np.sin(2 * np.pi * np.asarray(time) / 7.3)


def irregular(n=150, seed=0):
    rng = np.random.default_rng(seed)
    time = pd.Index(np.sort(rng.uniform(0, 100, n)), name="time")
    return pd.Series(wave(time) + rng.normal(0, 0.1, n), time)


def walk(n=200, seed=0):
    time = pd.Index(np.arange(float(n)), name="time")
    return pd.Series(np.random.default_rng(seed).normal(size=n).cumsum(), time)


@pytest.fixture(scope="module")
def fitted():
    y = irregular()
    return quick().fit(y.index, y)


@pytest.mark.parametrize("start", [-80, 40, 170], ids=["past", "between", "future"])
def test_an_irregular_wave_is_followed_at_any_time(fitted, start):
    time = pd.Index(start + np.linspace(0, 10, 37))
    assert_allclose(fitted.predict(time), wave(time), atol=0.2)


def test_a_cycle_far_shorter_than_the_gaps_is_found():
    rng = np.random.default_rng(0)
    nights = np.repeat(rng.choice(300, 50, replace=False), 3)
    time = pd.Index(np.sort(nights + rng.uniform(0, 0.08, 150)))
    y = pd.Series(np.sin(2 * np.pi * time / 0.137) + rng.normal(0, 0.2, 150), time)
    asked = pd.Index(rng.uniform(0, 300, 50))
    assert_allclose(
        linear().fit(time, y).predict(asked), np.sin(2 * np.pi * asked / 0.137), atol=0.3
    )


def test_evenly_spaced_bursts_give_the_slow_cycle_and_not_an_alias():
    rng = np.random.default_rng(0)
    time = pd.Index(np.sort((2.3 * np.arange(40)[:, None] + rng.uniform(0, 1e-3, (40, 4))).ravel()))
    y = pd.Series(np.sin(time / 2) + rng.normal(0, 0.05, 160), time)
    asked = pd.Index([-5.0, 50.0, 95.0, 100.0])
    assert_allclose(linear().fit(time, y).predict(asked), np.sin(asked / 2), atol=0.15)


def test_two_cycles_keep_their_amplitude_and_phase_far_from_the_data():
    def signal(time):
        return np.sin(2 * np.pi * time / 9.4) + 0.7 * np.cos(2 * np.pi * time / 26.15)

    time = pd.Index(np.arange(400.0))
    y = pd.Series(signal(time) + np.random.default_rng(0).normal(0, 0.2, 400), time)
    far = np.r_[-263.0:-210, 610.0:663]
    assert_allclose(quick().fit(time, y).predict(pd.Index(far)), signal(far), atol=0.25)


def test_each_series_keeps_a_period_of_its_own():
    time, periods = np.arange(140.0), [9.3, 13.1, 17.7, 24.0, 24.0, 24.0]
    index = pd.MultiIndex.from_product([range(6), time], names=["series", "time"])
    clean = pd.Series(np.sin(2 * np.pi * time / np.c_[periods]).ravel(), index)
    y = clean + np.random.default_rng(0).normal(0, 0.1, len(clean))
    seen = index.get_level_values("time") < 110
    forecast = linear().fit(index[seen], y[seen]).predict(index[~seen])
    assert_allclose(forecast, clean[~seen], atol=0.25)


@pytest.mark.parametrize(
    "settings",
    [{}, {"dynamics": "neural"}, {"dynamics": "mlp"}, {"dynamics": "mlp", "method": "bosh3"}],
    ids=str,
)
def test_a_row_does_not_depend_on_the_other_rows_asked_for(settings):
    y = pd.concat({"a": irregular(40), "b": 3 * irregular(30, seed=1)}, names=["series"])
    model = quick(**settings).fit(y.index, y)
    asked = pd.MultiIndex.from_product([["a", "b"], [-30.0, -1.0, 50.0, 101.0, 103.3, 140.0]])
    for method in (model.predict, model.predict_quantiles):
        together = method(asked)
        for row in (1, 3, 8, 10):
            assert_allclose(method(asked[[row]]), together[[row]], rtol=1e-8)


def test_quantiles_widen_away_from_the_data():
    y = walk()
    y.iloc[80:120] = np.nan
    model = quick().fit(y.index, y)
    for times in ([200.0, 210, 400], [-1.0, -11, -200], [50.5, 82, 100]):
        widths = np.ptp(model.predict_quantiles(pd.Index(times)), axis=1)
        assert (np.diff(widths) > 0).all()


def test_impute_fills_each_target_and_keeps_what_was_observed():
    time = pd.date_range("2024-01-01", periods=120, name="date")
    clean = pd.DataFrame({"a": wave(np.arange(120)), "b": np.arange(120.0)}, time)
    y = clean.mask(np.random.default_rng(0).random(clean.shape) < 0.3)
    y.iloc[:5] = y.iloc[50:65, 0] = np.nan
    filled = quick().fit(time, y).impute()
    pd.testing.assert_frame_equal(filled, clean, atol=0.05, check_freq=False)
    assert_array_equal(filled.to_numpy()[y.notna()], y.to_numpy()[y.notna()])


def test_the_latent_path_follows_the_vector_field_ahead(fitted):
    time = pd.Index(103 + np.array([-0.01, 0, 0.01]))
    before, now, after = fitted.latent_path(time)
    steps = 0.02 / fitted.calendar_.step
    assert len(now) == len(fitted.latent_names_)
    assert_allclose(fitted.vector_field([now])[0], (after - before) / steps, atol=2e-3)
    with pytest.raises(ValueError, match="latent_names_"):
        fitted.vector_field([[0.0]])


def test_the_first_latent_coordinates_circle_with_the_wave(fitted):
    path = fitted.latent_path(pd.Index(np.linspace(-10, 110, 50)))
    assert_allclose(np.hypot(path[:, 0], path[:, 1]), np.sqrt(2), rtol=0.15)


@pytest.mark.parametrize("dynamics", ["structured", "mlp"])
def test_a_huge_gap_costs_no_more_solver_steps(dynamics):
    y = irregular(80)
    y.index = y.index + 1e9 * (np.arange(80) >= 40)
    model = quick(dynamics=dynamics).fit(y.index, y)
    quantiles = model.predict_quantiles(pd.Index([-1e8, 5e8, 1e9 + 101, 2e9]))
    assert model.n_forward_evals_ < 5000
    assert np.isfinite(quantiles).all()
    assert (np.abs(quantiles[:, 1]) < 100).all()


def test_white_noise_stops_early_and_gets_its_mean():
    y = pd.Series(np.random.default_rng(0).normal(10, 1, 300))
    model = LatentODEForecaster().fit(None, y)
    assert model.n_iter_ < model.max_iter / 2
    assert_allclose(model.forecast(50), 10, atol=0.3)


def test_a_long_series_is_answered_piece_by_piece(monkeypatch):
    monkeypatch.setattr(posterior, "_FEW_ROWS", 0)
    y = walk(600)
    model = linear().fit(y.index, y)
    asked = pd.Index(np.arange(-20.5, 640, 2))
    whole = model.predict(asked)
    monkeypatch.setattr(rows, "CONTEXT_ROWS", 200)
    monkeypatch.setattr(rows, "_MARGIN", 60)
    monkeypatch.setattr(rows, "_BATCH_ROWS", 300)
    inside = (asked > 0) & (asked < 599)
    assert_allclose(model.predict(asked)[inside], whole[inside], atol=0.05)
    assert_allclose(model.predict(asked)[asked > 599], whole[asked > 599])
