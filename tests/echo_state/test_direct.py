"""The parts of the direct strategy, against plain loops and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skreservoir import EchoStateForecaster
from skreservoir._data.panel import Panel, batches, bounds_of
from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.local import rows_of
from skreservoir._echo_state.forecaster.direct.profiles import without_seasons
from skreservoir._echo_state.forecaster.direct.readout import Features, SharedReadout
from skreservoir._echo_state.forecaster.direct.windows import Queries, Windows
from skreservoir._features.preparation import Prepared
from skreservoir._features.seasons import Cycle
from skreservoir._forecasting.backtest import Folds
from skreservoir._forecasting.calibration import Calibration
from skreservoir._smoothing.bank import DAMPING, bank_for, smooth
from tests.forecasting.series import weekly


def windows_of(*series, n_known=None):
    lengths = np.array([len(y) for y in series])
    time = np.concatenate([np.arange(float(n)) for n in lengths])
    panel = Panel(
        bounds_of(lengths), time, np.concatenate(series)[:, None], np.empty((len(time), 0))
    )
    return Windows(
        panel, lengths if n_known is None else np.array(n_known), np.zeros(len(series), bool)
    )


def queries_from(origin, leads):
    leads = np.array(leads)
    return Queries(np.full(len(leads), origin), origin + leads, leads)


def profile_of(length, windows):
    cycle = Cycle.of_length(length, windows.panel.time, 0)
    return without_seasons(windows, windows.y, [cycle], ())[1][0]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def holt_winters(y, period, slope, limit, settings):
    """Yield the forecast function after each row."""
    level_gain, drift, trend_gain, season_gain, _, persistence = settings
    level, trend, fading, season, n_seen = y[0], 0.0, 0.0, np.zeros(period), 1
    for t, value in enumerate(y):
        if t:
            trend *= DAMPING
            level += trend + drift * slope
        if np.isnan(value):
            fading *= persistence
        elif t:
            n_seen += 1
            gain, error = max(level_gain, 1 / n_seen), value - level - season[t % period]
            clipped = np.clip(error, -limit - abs(fading), limit + abs(fading))
            level, trend = level + gain * clipped, trend + trend_gain * clipped
            fading = error - gain * clipped
            season[t % period] += season_gain * (1 - gain) * clipped
        yield [
            level
            + trend * sum(DAMPING**k for k in range(1, lead + 1))
            + season[(t + lead) % period]
            + fading * persistence**lead
            for lead in range(1, 6)
        ]


@pytest.mark.parametrize("member", [0, 37, 71, 100, -1])
def test_each_smoother_equals_a_plain_loop(member):
    y = noise(45).cumsum() + np.resize([2.0, 0, -1, -1], 45)
    y[12], y[30] = np.nan, 25
    windows = windows_of(y, n_known=[40])
    rows, bins = rows_of(windows, y, 1.0 * windows.known), np.arange(45) % 4
    settings, slope = bank_for(1).settings[:, member], rows.slopes[0]
    limit = rows.limits[0]
    assert limit < np.abs(y[30] - y[29])
    expected = np.array(list(holt_winters(y[:40], 4, slope, limit, settings)))

    smoothed = smooth(rows, [(4, bins)], 3, (np.full(5, 39), np.arange(40, 45), np.arange(1, 6)))
    assert_allclose(smoothed.forecasts[:, member], expected[-1], rtol=1e-9)
    errors = np.nan_to_num(y[1:40] - expected[:-1, 0] - settings[1] * slope)
    assert_allclose(smoothed.errors[1:40, member], errors, rtol=1e-6)
    for lead, loss in zip((1, 3), smoothed.losses[0, :, member], strict=True):
        errors = np.abs(y[lead:40] - expected[:-lead, lead - 1] - lead * settings[1] * slope)
        assert loss == pytest.approx(np.nanmean(errors))


def test_a_profile_is_exact_beside_a_line():
    pattern, time = np.array([5.0, 1, -2, 0, 3, -4, -3]), np.arange(60.0)
    y = 0.7 * time + np.resize(pattern, 60)
    profile = profile_of(7.0, windows_of(y, n_known=[40]))
    assert_allclose(profile, np.resize(pattern, 60), atol=1e-9)


def test_a_profile_follows_a_cycle_between_whole_steps():
    time = np.arange(400.0)
    wave = np.sin(2 * np.pi * time / 12.3)
    y = wave + 0.1 * noise(400)
    profile = profile_of(12.3, windows_of(y))
    assert np.abs(profile - wave).mean() < 0.04


def test_noise_gets_almost_no_profile():
    windows = windows_of(*noise(200, 48))
    profile = profile_of(12.0, windows)
    # The mean of four years has a deviation of 0.5.
    assert profile.std() < 0.15


def test_a_backtest_forecast_sees_nothing_after_its_origin():
    y = weekly(noise=4)
    model = EchoStateForecaster().fit(y.to_frame("x") + noise(len(y), 1), y)
    target = model.model_.targets[0]
    adjusted = target.featuriser.adjusted(Prepared(target.preparation, model.history_.modelled))
    folds, queries = Folds(*np.array([[0], [0], [50], [len(y)]])), queries_from(55, [1, 2, 9, 20])
    is_later = np.arange(len(y))[:, None] > 55
    other = replace(adjusted, parts=adjusted.parts + 1000 * is_later)
    fold, known = np.zeros(4, np.int64), adjusted.at(queries.target)
    (local, features), (other_local, other_features) = (
        target.featuriser.features(rows, folds, fold, queries, known) for rows in (adjusted, other)
    )
    assert_allclose(other_local.forecast, local.forecast, rtol=1e-9)
    assert_allclose(other_features.matrix, features.matrix, atol=1e-5)
    assert_allclose(other_features.risks, features.risks, atol=1e-5)


def readout_of(matrix, errors, weights, alpha, for_mean):
    features = Features(np.float32(matrix), np.ones((len(errors), 1), np.float32))
    blocks = np.arange(len(errors)) % 4
    return SharedReadout.fit(features, errors, weights, blocks, alpha, for_mean, worth=1.0)[0]


def test_the_readout_of_the_mean_is_a_weighted_ridge():
    matrix, weights = noise(300, 8), np.abs(noise(300, seed=1))
    errors = matrix @ noise(8, seed=2) + noise(300, seed=3)
    expected = Ridge(alpha=30, fit_intercept=False).fit(matrix, errors, weights).coef_
    assert_allclose(readout_of(matrix, errors, weights, 30, True).coef, expected, atol=1e-3)


def test_the_readout_of_the_median_ignores_a_long_tail():
    errors = np.where(np.arange(2000) % 5 == 0, 20, 1 + 0.1 * noise(2000))
    readout = readout_of(np.ones((2000, 1)), errors, np.ones(2000), 0.1, False)
    assert readout.coef[0] == pytest.approx(np.median(errors), abs=0.2)


def test_batches_cover_every_item_once():
    costs = np.array([3, 3, 3, 50, 1, 1, 9, 9])
    assert [list(range(8)[batch]) for batch in batches(costs, 10)] == [
        [0, 1, 2, 3],
        [4],
        [5, 6],
        [7],
    ]


def test_the_error_variance_is_the_sum_of_squared_impulse_responses():
    leads = np.arange(1, 30)
    responses = 0.3 + 0.7 * 0.8 ** (leads - 1.0)
    expected = np.cumsum(responses**2) + 0.1 + 0.01 * leads**2
    assert_allclose(ErrorProcess(0.3, 0.8, 0.1, 0.01).variance(leads), expected)


def test_paths_are_standard_normal_with_the_correlation_of_their_process():
    leads, starts = np.tile([1, 2, 3, 4], 2), np.array([0, 4])
    process = ErrorProcess(np.repeat([1.0, 0.0], 4), *np.zeros((3, 8)))
    rng = np.random.default_rng(0)
    scores = process.scores(leads, starts, *rng.normal(size=(3, 8, 40_000)))
    expected = np.eye(8)
    walk = np.arange(1, 5)
    expected[:4, :4] = np.minimum.outer(walk, walk) / np.sqrt(np.outer(walk, walk))
    assert_allclose(np.cov(scores), expected, atol=0.03)


def test_calibration_learns_the_spread_by_lead_and_the_skew():
    rng = np.random.default_rng(0)
    leads = rng.integers(1, 17, 60_000).astype(float)
    calibration = Calibration.fit(leads, np.sqrt(leads) * (rng.exponential(size=60_000) - 1))
    for lead in (1.0, 16.0):
        warped = calibration.warp(np.array(lead), np.array([-1.2816, 0, 1.2816]))
        assert_allclose(warped / np.sqrt(lead), -np.log([0.9, 0.5, 0.1]) - 1, atol=0.08)


def test_calibration_without_errors_is_wider_than_normal():
    calibration = Calibration.fit(np.empty(0), np.empty(0))
    assert calibration.warp(np.ones(1), np.array([1.96]))[0] > 2.5
