"""The closed loop on chaos: with noise, gaps, one coordinate and new runs; and its filter."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skreservoir import EchoStateForecaster
from skreservoir._data.panel import Panel
from skreservoir._echo_state.forecaster.closed_loop.filtering import FilteredLoop
from skreservoir._reservoir import Readout, make_reservoir
from skreservoir.datasets import make_lorenz

# A Lyapunov time is 22 rows.
LORENZ = make_lorenz(3000, dt=0.05)
SIZE = LORENZ.std(axis=0)
NOISY = LORENZ + 0.02 * SIZE * np.random.default_rng(0).normal(size=LORENZ.shape)


def valid_steps(forecast, actual):
    errors = (np.reshape(forecast, actual.shape) - actual) / SIZE[: actual.shape[1]]
    return np.append(np.sqrt(np.mean(errors**2, axis=1)) < 0.4, False).argmin()


def median_valid_steps(model, seen, start):
    model, steps = copy.deepcopy(model), []
    for origin in range(start, 2800, 100):
        steps.append(valid_steps(model.forecast(200), LORENZ[origin:][:200, : seen.shape[1]]))
        model.update(None, seen[origin : origin + 100])
    return np.median(steps)


def runs(values):
    return pd.concat({name: pd.DataFrame(y) for name, y in values.items()}, names=["run", "step"])


@pytest.fixture(scope="module")
def noisy_model():
    return EchoStateForecaster().fit(None, NOISY[:1000])


def test_noisy_chaos_is_followed_for_lyapunov_times_and_keeps_its_attractor(noisy_model):
    assert isinstance(noisy_model.model_.loop, FilteredLoop)
    assert median_valid_steps(noisy_model, NOISY, 1000) > 3 * 22
    assert_allclose(noisy_model.forecast(3000).std(axis=0), SIZE, rtol=0.15)


def test_the_filter_finds_the_size_of_the_noise(noisy_model):
    assert_allclose(np.sqrt(noisy_model.model_.loop.noise), 0.02, rtol=0.2)


def test_a_coordinate_that_stops_being_measured_is_inferred_from_the_others(noisy_model):
    assert median_valid_steps(noisy_model, NOISY * [1, 1, np.nan], 1000) > 2 * 22


def test_bands_cover_noisy_chaos(noisy_model):
    model, inside = copy.deepcopy(noisy_model), []
    for actual in NOISY[1000:].reshape(-1, 50, 3):
        band = model.forecast_quantiles(50, quantiles=[0.1, 0.9]).to_numpy()
        low, high = band[:, ::2], band[:, 1::2]
        inside.append((low < actual) & (actual < high))
        model.update(None, actual)
    # The calibrating runs come from a loop that saw only 750 rows, so the band errs wide.
    assert 0.75 < np.mean(inside) < 0.95


def test_updates_of_a_saved_filter_add_up(noisy_model):
    at_once = copy.deepcopy(noisy_model).update(None, NOISY[1000:1040])
    stepwise = pickle.loads(pickle.dumps(noisy_model))
    for rows in NOISY[1000:1040].reshape(4, 10, 3):
        stepwise.update(None, rows)
    assert_array_equal(stepwise.forecast(50), at_once.forecast(50))


@pytest.mark.parametrize("seen", [LORENZ[:, :1], NOISY[:, :1]], ids=["clean", "noisy"])
def test_one_coordinate_is_enough(seen):
    model = EchoStateForecaster(n_units=200).fit(None, seen[:1500])
    assert median_valid_steps(model, seen, 1500) > 1.5 * 22
    assert model.forecast(3000).std() == pytest.approx(SIZE[0], rel=0.25)


@pytest.mark.parametrize("n_runs", [1, 8])
def test_a_new_run_in_the_same_units_is_as_good_as_the_first(n_runs):
    model = EchoStateForecaster().fit(None, runs(dict(enumerate(np.split(LORENZ[:1600], n_runs)))))
    # The last of these has not yet left the side of the attractor where x is positive.
    one_sided = 1700 + np.convolve(LORENZ[1700:2800, 0] > 0, np.ones(40), "valid").argmax()
    spans = {100: (1700, 1900), 101: (2100, 2300), 102: (one_sided, one_sided + 40)}
    model.update(None, runs({run: LORENZ[start:stop] for run, (start, stop) in spans.items()}))
    for run, (_, stop) in spans.items():
        assert valid_steps(model.forecast(100, series=run), LORENZ[stop : stop + 100]) == 100


def one_series(y):
    return Panel(np.array([0, len(y)]), np.zeros(len(y)), y, np.empty((len(y), 0)))


def small_filter(coef):
    reservoir = make_reservoir(2, n_units=3, spectral_radius=0, bias_scaling=1, include_inputs=True)
    return FilteredLoop(reservoir, Readout(coef, np.zeros(2)), np.array([0.04, 0.09]), 0.5)


def test_the_filter_agrees_with_a_textbook_extended_kalman_filter():
    rng = np.random.default_rng(0)
    loop, y = small_filter(rng.normal(0, 0.4, (2, 5))), rng.normal(0, 0.2, (30, 2))
    y[rng.random(y.shape) < 0.2] = np.nan
    start = replace(loop.at_rest(1), states=np.eye(2).reshape(1, 4))
    outputs = loop.run(one_series(y), start, np.array([[[-9.0, -9], [9, 9]]]))[0]

    def step(z):
        return loop.readout(loop.reservoir.features(z[None])[0])[0]

    z, P, R = np.zeros(2), np.eye(2), np.diag(loop.noise)
    for output, row in zip(outputs, y, strict=True):
        F = np.column_stack([(step(z + h) - step(z - h)) / 2e-6 for h in 1e-6 * np.eye(2)])
        z, P, H = step(z), F @ P @ F.T + 0.5 * R, np.eye(2)[~np.isnan(row)]
        assert_allclose(output, z, atol=1e-7)
        K = P @ H.T @ np.linalg.inv(H @ (P + R) @ H.T)
        z, P = z + K @ H @ (np.nan_to_num(row) - z), P - K @ H @ P
