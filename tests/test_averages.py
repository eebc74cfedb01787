import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from skreservoir._smoothing.averages import fading_means, moving_average, moving_median

BOUNDS = np.array([0, 40, 100])
SERIES = np.repeat([0, 1], np.diff(BOUNDS))


def values():
    rng = np.random.default_rng(0)
    return pd.Series(rng.normal(size=100)).mask(rng.random(100) < 0.1)


def test_the_moving_median_is_that_of_pandas():
    expected = values().groupby(SERIES).rolling(7, 1, center=True).median()
    assert_allclose(moving_median(values().to_numpy(copy=True), BOUNDS, 3), expected)


def test_the_moving_average_is_that_of_pandas_and_exact_on_a_line():
    y, inner = values(), np.r_[8:32, 48:92]
    expected = y.groupby(SERIES).rolling(7, 1, center=True).mean().to_numpy()
    means = moving_average(y.to_numpy(copy=True), y.notna().to_numpy(copy=True), BOUNDS, 7)
    assert_allclose(means[inner], expected[inner])
    line = 3 + 0.5 * np.arange(100)
    assert_allclose(moving_average(line, np.ones(100, bool), BOUNDS, 7), line)


def test_a_fading_mean_is_a_plain_mean_until_its_rate_takes_over():
    y, keys, origins = values().to_numpy(), np.arange(100) % 3, np.array([10, 39, 45, 99])
    expected = []
    for origin in origins:
        mean, rows = 0.0, np.arange(BOUNDS[SERIES[origin]], origin + 1)
        for count, value in enumerate(y[rows[(keys[rows] == 1) & ~np.isnan(y[rows])]], 1):
            mean += max(0.3, 1 / count) * (value - mean)
        expected.append([mean])
    asked = np.ones(4, np.int64)
    assert_allclose(fading_means(y, BOUNDS, np.array([0.3]), origins, keys, asked), expected)
