"""Moving and fading averages of series that lie end to end."""

import numpy as np

from skreservoir._jit import kernel
from skreservoir._typing import Bools, Floats, Ints


def moving_average(values: np.ndarray, known: Bools, bounds: Ints, width: int) -> np.ndarray:
    """The centred mean of the `known` rows of each column, or NaN where there are none.

    Near the ends of a series it is continued along the slope of the whole, so a line is exact.
    """
    columns = np.ascontiguousarray(values.reshape(len(values), -1))
    means = np.empty_like(columns)
    n_sums, n_columns = np.diff(bounds).max(initial=0) + 1, columns.shape[1]
    scratch = np.zeros((n_sums, n_columns)), np.zeros(n_sums), np.empty(n_columns)
    _moving_average(columns, known, np.array(bounds), width, means, scratch)
    return means.reshape(values.shape)


@kernel(fastmath={"contract"})
def _moving_average(
    values: Floats, known: Bools, bounds: Ints, width: int, means: Floats, scratch: tuple
) -> None:
    # A literal 1 lets the compiler drop the inner loops, which triples the speed of one column.
    if values.shape[1] == 1:
        _window_means(values, known, bounds, width, means, scratch, 1)
    else:
        _window_means(values, known, bounds, width, means, scratch, values.shape[1])


@kernel(inline="always")
def _window_means(
    values: Floats,
    known: Bools,
    bounds: Ints,
    width: int,
    means: Floats,
    scratch: tuple,
    n_columns: int,
) -> None:
    sums, counts, slope = scratch
    for series in range(len(bounds) - 1):
        start, n = bounds[series], bounds[series + 1] - bounds[series]
        while n > 1 and not known[start + n - 1]:
            n -= 1
        span = min(width, n)
        for t in range(n):
            counts[t + 1] = counts[t] + known[start + t]
            for j in range(n_columns):
                sums[t + 1, j] = sums[t, j] + (values[start + t, j] if known[start + t] else 0.0)
        n_first, n_last = counts[span], counts[n] - counts[n - span]
        for j in range(n_columns):
            rise = (sums[n, j] - sums[n - span, j]) / n_last - sums[span, j] / n_first
            slope[j] = rise / (n - span) if n > span and n_first * n_last > 0 else 0.0
        for t in range(bounds[series + 1] - start):
            a = min(max(t - span // 2, 0), n - span)
            b = min(max(t - (span - 1) // 2, 0), n - span)
            # Unsigned indices spare the check for negative ones, which is half the work.
            a0, a1, b0, b1 = np.uintp(a), np.uintp(a + span), np.uintp(b), np.uintp(b + span)
            share = 1 / (counts[a1] - counts[a0] + counts[b1] - counts[b0])
            off_centre = t - (a + b + span - 1) / 2
            for j in range(n_columns):
                total = sums[a1, j] - sums[a0, j] + sums[b1, j] - sums[b0, j]
                means[start + t, j] = total * share + slope[j] * off_centre


@kernel()
def moving_median(values: Floats, bounds: Ints, reach: int) -> Floats:
    """The median of the values within `reach` rows that are not NaN, or NaN."""
    medians, window = np.full(len(values), np.nan), np.empty(2 * reach + 1)
    for series in range(len(bounds) - 1):
        start, stop, size = bounds[series], bounds[series + 1], 0
        for row in range(start - reach, stop):
            if row - reach > start and not np.isnan(values[row - reach - 1]):
                size -= 1
                for i in range(np.searchsorted(window[: size + 1], values[row - reach - 1]), size):
                    window[i] = window[i + 1]
            if row + reach < stop and not np.isnan(values[row + reach]):
                entering, i, size = values[row + reach], size, size + 1
                while i > 0 and window[i - 1] > entering:
                    window[i], i = window[i - 1], i - 1
                window[i] = entering
            if row >= start and size:
                medians[row] = (window[(size - 1) // 2] + window[size // 2]) / 2
    return medians


def fading_means(
    values: Floats,
    bounds: Ints,
    rates: Floats,
    origins: Ints,
    keys: Ints | None = None,
    asked: Ints | None = None,
) -> Floats:
    """Leaky averages of the values up to each of the sorted `origins`: (n_origins, n_rates).

    With `keys`, each origin gets the average of the rows whose key it `asked` for. NaN is
    skipped, and an average of nothing is 0.
    """
    if keys is None or asked is None:
        keys, asked = np.zeros(len(values), np.int64), np.zeros(len(origins), np.int64)
    arrays = np.ascontiguousarray(values), keys, np.array(bounds), np.array(rates)
    return _fading_means(*arrays, origins, asked, max(keys.max(), asked.max()) + 1)


@kernel(fastmath={"contract"})
def _fading_means(
    values: Floats, keys: Ints, bounds: Ints, rates: Floats, origins: Ints, asked: Ints, n_keys: int
) -> Floats:
    result, query = np.empty((len(origins), len(rates))), 0
    means, counts = np.empty((n_keys, len(rates))), np.empty(n_keys)
    for series in range(len(bounds) - 1):
        means[:], counts[:] = 0, 0
        for row in range(bounds[series], bounds[series + 1]):
            if not np.isnan(values[row]):
                key = keys[row]
                counts[key] += 1
                least = 1 / counts[key]
                for j in range(len(rates)):
                    means[key, j] += max(rates[j], least) * (values[row] - means[key, j])
            while query < len(origins) and origins[query] == row:
                for j in range(len(rates)):
                    result[query, j] = means[asked[query], j]
                query += 1
    return result
