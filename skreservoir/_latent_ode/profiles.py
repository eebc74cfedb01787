"""What the linear part keeps for each series: its scale, trend, variances and last state."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._typing import Floats

Profiles = np.ndarray
"""A structured array with an entry for each series.

Values are divided by `unit`, given the Box-Cox `power` between a floor and `top`, and standardised
by `centre` and `scale`. The trend is measured from `middle` in units of `span`, and goes on for
about `reach` steps. `frequency` is that of its own cycle, or 0. `state` holds at `last_time`.
`jump` is the time of a change of level, or NaN.
"""

POWERS = (1.0, 0.5, 0.0)
_STEP = 100.0
"""So high that the small prior of a bend leaves the size of a jump free."""

_SCALING = [(name, float) for name in ("unit", "power", "top", "centre", "scale")]
_TREND = [(name, float) for name in ("middle", "span", "reach", "first_time", "last_time", "jump")]
_TRAITS = [("n_rows", int), ("is_robust", bool), ("lowest", float), ("frequency", float)]


def new_profiles(rows: Panel, n_variances: int = 0, n_coordinates: int = 0) -> Profiles:
    """Profiles of the observed `rows` of one target, on their plain scale."""
    arrays = [("log_variances", float, (n_variances,)), ("state", float, (n_coordinates,))]
    profiles = np.zeros(rows.n_series, [*_SCALING, *_TREND, *_TRAITS, *arrays])
    y, series = rows.y[:, 0], rows.series
    profiles["n_rows"] = rows.lengths
    unit = series_mean(rows, np.abs(y))
    profiles["unit"] = np.where(unit > 0, unit, 1.0)
    y = y / profiles["unit"][series]
    profiles["top"] = 2 * _series_max(rows, y)
    profiles["lowest"] = -_series_max(rows, -y)
    # Down-weighting the large values of a sparse series would lose its rate.
    profiles["is_robust"] = series_mean(rows, y == profiles["lowest"][series]) < 0.15
    profiles = rescaled(profiles, rows, np.ones(rows.n_series))

    profiles = with_ends(profiles, rows)
    profiles["middle"] = series_mean(rows, rows.time)
    profiles["span"] = np.maximum(profiles["last_time"] - profiles["first_time"], 10.0)
    offset = rows.time - profiles["middle"][series]
    moment = series_mean(rows, offset * scaled(profiles, rows))
    fit = np.minimum(moment**2 / np.maximum(series_mean(rows, offset**2), 1e-300), 1 - 1e-12)
    # The straighter a series has been, the further its line is trusted.
    profiles["reach"] = profiles["span"] * (0.5 + np.sqrt(fit / (1 - fit)) * (rows.lengths > 4))
    profiles["jump"] = _jump_times(rows, scaled(profiles, rows), fit)
    return profiles


def _jump_times(rows: Panel, y: Floats, line_fit: Floats) -> Floats:
    """When each standardised series made one sudden, lasting jump that dominates it, or NaN."""
    series, n = rows.series, rows.lengths[rows.series]
    n_before = np.arange(len(y)) - rows.bounds[series]
    pairs = np.maximum(n_before * (n - n_before), 1)
    # Each series sums to 0, so the running sum starts afresh with each.
    total = y - np.cumsum(y)
    size, fit = total * n / pairs, total**2 / pairs
    is_sudden = np.diff(y, prepend=0.0) * size > size**2 / 2
    is_lasting = (np.minimum(n_before, n - n_before) >= 5) & (n >= 30)
    is_dominant = (fit > 0.7) & (1 - fit < (1 - line_fit[series]) / 3)
    found = is_sudden & is_lasting & is_dominant & (fit == _series_max(rows, fit)[series])
    times = np.full(rows.n_series, np.nan)
    times[series[found]] = rows.time[found]
    return times


def with_ends(profiles: Profiles, rows: Panel) -> Profiles:
    profiles = profiles.copy()
    profiles["first_time"] = -_series_max(rows, -rows.time)
    profiles["last_time"] = _series_max(rows, rows.time)
    return profiles


def common_profile(rows: Panel) -> Profiles:
    """One profile for all series together."""
    return new_profiles(replace(rows, bounds=rows.bounds[[0, -1]]))


def with_scale(profiles: Profiles, common: Profiles | None) -> Profiles:
    profiles = profiles.copy()
    if common is not None:
        for name, _ in _SCALING:
            profiles[name] = common[name]
    return profiles


def rescaled(profiles: Profiles, rows: Panel, power: Floats) -> Profiles:
    """Profiles that standardise each series after a Box-Cox transform with its `power`."""
    profiles = profiles.copy()
    profiles["power"], profiles["centre"], profiles["scale"] = power, 0.0, 1.0
    values = scaled(profiles, rows)
    profiles["centre"] = series_mean(rows, values)
    sd = np.sqrt(series_mean(rows, (values - profiles["centre"][rows.series]) ** 2))
    profiles["scale"] = np.where(sd > 1e-10, sd, 1.0)
    return profiles


def scaled(profiles: Profiles, rows: Panel) -> Floats:
    """The one target of `rows`, on the scale on which it is modelled."""
    unit, power, top, centre, scale = (profiles[name][rows.series] for name, _ in _SCALING)
    y = rows.y[:, 0] / unit
    inside = np.where(
        power == 1, 1.0, np.clip(y, _floor(profiles)[rows.series], np.maximum(top, 2))
    )
    curve = np.where(power == 0, np.log(inside), 2 * np.sqrt(inside) - 2)
    return (curve + (y - inside) * inside ** (power - 1) - centre) / scale


def scaled_targets(profiles: list[Profiles], rows: Panel) -> Floats:
    columns = (replace(rows, y=column[:, None]) for column in rows.y.T)
    return np.column_stack([*map(scaled, profiles, columns)])


def unscaled(profiles: Profiles, series: np.ndarray, values: Floats) -> Floats:
    """Undo `scaled`. Well outside the data's range the transform is a straight line."""
    unit, power, top, centre, scale = (profiles[name][series] for name, _ in _SCALING)
    values = centre + scale * values
    ends = np.where(power == 1, 1.0, [_floor(profiles)[series], np.maximum(top, 2)])
    low, high = np.where(power == 0, np.log(ends), 2 * np.sqrt(ends) - 2)
    curve = np.clip(values, low, high)
    inside = np.where(power == 0, np.exp(curve), (1 + curve / 2) ** 2)
    return unit * (inside + (values - curve) * inside ** (1 - power))


def log_slopes(profiles: Profiles, rows: Panel) -> Floats:
    """The mean log slope of `scaled` over each series."""
    y = np.maximum(rows.y[:, 0] / profiles["unit"][rows.series], _floor(profiles)[rows.series])
    return (profiles["power"] - 1) * series_mean(rows, np.log(y)) - np.log(profiles["scale"])


def trend(profiles: Profiles, series: np.ndarray, time: Floats) -> Floats:
    """Two columns: a line and a parabola. Beyond the data both go straight on, then level off.

    A series that has jumped gets a step in place of the parabola.
    """
    middle, span, reach, first, last, jump = (profiles[name][series] for name, _ in _TREND)
    inside = np.clip(time, first, last)
    x, beyond = (inside - middle) / span, reach * np.tanh((time - inside) / reach) / span
    bend = np.where(np.isnan(jump), 4 * x * (x + 2 * beyond), _STEP * (time < jump))
    return np.column_stack([x + beyond, bend])


def series_mean(rows: Panel, values: np.ndarray) -> Floats:
    return np.bincount(rows.series, values, rows.n_series) / np.maximum(rows.lengths, 1)


def _series_max(rows: Panel, values: Floats) -> Floats:
    """0 for a series with no rows."""
    highest, filled = np.zeros(rows.n_series), rows.lengths > 0
    highest[filled] = np.maximum.reduceat(values, rows.bounds[:-1][filled])
    return highest


def _floor(profiles: Profiles) -> Floats:
    return np.clip(profiles["lowest"] / 2, 0.02, 0.5)
