"""Setting aside isolated values that no forecast should follow: typing errors and closed days."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.tuning import TUNING
from skreservoir._jit import kernel
from skreservoir._smoothing.averages import moving_average
from skreservoir._typing import Bools, Floats, Ints

_MIN_OBSERVATIONS = 8
_MAX_TRIM = 32

# How far beyond the range of the other values an outlier lies, in widths of that range.
_WIDTHS = 3.0
_WIDTHS_IF_PLAUSIBLE = 50.0

_RARE_REGRESSOR = 3.0


def without_outliers(
    panel: Panel, seasons: tuple[float, ...], explained: Bools | None = None
) -> Panel:
    """The panel with NaN for each outlier. Its y is copied only if there is one.

    An outlier lies far outside the range of its series, or is a rare zero in a series that stays
    well above zero. A value that recurs at the next step or a season away is no outlier, nor is
    one that is `explained`: by default, by a rare value of a standardised regressor.
    """
    y = panel.y
    explained = has_rare_value(panel.X) if explained is None else explained
    for target in range(y.shape[1]):
        values = np.ascontiguousarray(panel.y[:, target])
        rows = _outliers(panel.bounds, panel.time, values, explained, np.array(seasons, np.float64))
        if rows:
            y = y.copy() if y is panel.y else y
            y[rows, target] = np.nan
    return panel if y is panel.y else replace(panel, y=y)


def has_rare_value(X: Floats) -> Bools:
    return np.asarray((np.abs(X) > _RARE_REGRESSOR).any(axis=1))


@kernel()
def _outliers(
    bounds: Ints, time: Floats, y: Floats, explained: Bools, seasons: Floats
) -> list[int]:
    found = []
    for series in range(len(bounds) - 1):
        start, stop = bounds[series], bounds[series + 1]
        n_observed, n_zeros, last = 0, 0, start
        for row in range(start, stop):
            n_zeros += y[row] == 0
            if not np.isnan(y[row]):
                n_observed, last = n_observed + 1, row
        if n_observed < _MIN_OBSERVATIONS:
            continue
        rank = min(2 + n_observed // 100, _MAX_TRIM)
        high, low = _ranked(y, start, stop, rank, 1.0), _ranked(y, start, stop, rank, -1.0)
        width = high - low if high > low else abs(high)
        for row in range(start, stop):
            beyond = max(y[row] - high, low - y[row])
            if not beyond > 0 or width == 0:
                continue
            # Intermittent demand has large values, and the last one may start a new level.
            intermittent, newest = 5 * n_zeros > n_observed, row == last and y[row] != 0
            gross = beyond > _WIDTHS_IF_PLAUSIBLE * width and not (intermittent and newest)
            plausible = intermittent or newest or explained[row]
            closed = y[row] == 0 and low > 0.1 * width
            suspect = gross or (not plausible and (closed or beyond > _WIDTHS * width))
            # A slip of the decimal point can last two rows, and then be over.
            reach = 0 if gross and row + rank < last else 1
            if suspect and not _recurs(time, y, start, stop, row, reach, seasons, 0.5 * beyond):
                found.append(row)
    return found


@kernel()
def _ranked(y: Floats, start: int, stop: int, rank: int, sign: float) -> float:
    """The `rank`-th largest value, or with a negative sign the `rank`-th smallest."""
    top = np.full(rank, -np.inf)
    for row in range(start, stop):
        value, place = sign * y[row], rank - 1
        if value > top[place]:
            while place > 0 and value > top[place - 1]:
                top[place] = top[place - 1]
                place -= 1
            top[place] = value
    return sign * top[rank - 1]


@kernel()
def _recurs(
    time: Floats,
    y: Floats,
    start: int,
    stop: int,
    row: int,
    reach: int,
    seasons: Floats,
    tolerance: float,
) -> bool:
    for other in range(start, stop):
        if other != row and abs(y[other] - y[row]) < tolerance:
            lag = abs(time[other] - time[row])
            if lag <= reach:
                return True
            for season in seasons:
                # Yearly peaks keep their weekday, and so move by a day or two.
                if abs(lag - season) <= 0.006 * season:
                    return True
    return False


def find_anomalies(values: Floats, known: Bools, bounds: Ints, season: int) -> Bools:
    """Rows of seasonally adjusted `values` far from their surroundings, unless they recur."""
    reach = min(max(season, 7), 14)
    rest = np.where(known, values - moving_average(values, known, bounds, 2 * reach + 1), np.nan)
    values = np.where(known, values, np.nan)
    return _anomalies(values, rest, np.array(bounds), season, reach, TUNING.least_anomaly)


@kernel()
def _anomalies(
    values: Floats, rest: Floats, bounds: Ints, season: int, reach: int, least: float
) -> Bools:
    anomalies = np.zeros(len(values), np.bool_)
    for series in range(len(bounds) - 1):
        start, stop = bounds[series], bounds[series + 1]
        sizes = np.abs(rest[start:stop])
        usual = np.nanmean(np.minimum(sizes, 2 * np.nanmean(sizes))) + 1e-9
        # Over few seasons an episode leaks into the profile, but not into changes over a season.
        if season > 1 and 2 * season < len(sizes) < 12 * season:
            changes = values[start + season : stop] - values[start : stop - season]
            sizes_of_changes = np.abs(changes - np.nanmedian(changes))
            if np.nanmedian(sizes_of_changes) > 1e-9:
                sizes = sizes * min(np.nanmedian(sizes_of_changes) * 1.2 / usual, 1)
                usual = min(np.nanmedian(sizes_of_changes) * 1.2, usual)
        # The mean is only a screen, since a median for every row would be slow.
        for row in start + np.flatnonzero(np.abs(rest[start:stop]) > least * usual / 2):
            departure = values[row] - np.nanmedian(
                values[max(row - reach, start) : min(row + reach + 1, stop)]
            )
            # Where the noise itself has grown, large values are no anomalies.
            noise = np.nanmedian(sizes[max(row - start - 28, 0) : row - start + 29])
            anomalies[row] = abs(departure) > least * max(usual, noise)
            for other in (row - season, row + season):
                if season > 1 and start <= other < stop and rest[other] / departure > 0.4:
                    anomalies[row] = False
    return anomalies
