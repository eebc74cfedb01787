"""What the linear part keeps for each series: its scale, trend, variances and last state."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.intermittency import is_intermittent
from skreservoir._features.level_shifts import dominant_shifts
from skreservoir._features.scaling import SCALING, fit_scaling, to_scaled
from skreservoir._typing import Floats

Profiles = np.ndarray
"""A structured array with an entry for each series.

It begins with the fields of a scaling. The trend is measured from `middle` in units of `span`, and
goes on for about `reach` steps. `frequency` is that of its own cycle, or 0. `state` holds at
`last_time`. `jump` is the time of a change of level, or NaN. `region` selects its holidays.
"""

_STEP = 100.0
"""So high that the small prior of a bend leaves the size of a jump free."""

_TREND = [(name, float) for name in ("middle", "span", "reach", "first_time", "last_time", "jump")]
_TRAITS = [("n_rows", int), ("is_robust", bool), ("frequency", float), ("region", int)]


def new_profiles(rows: Panel, n_variances: int = 0, n_coordinates: int = 0) -> Profiles:
    """Profiles of the observed `rows` of one target, on their plain scale."""
    arrays = [("log_variances", float, (n_variances,)), ("state", float, (n_coordinates,))]
    profiles = np.zeros(rows.n_series, [*SCALING, *_TREND, *_TRAITS, *arrays])
    series = rows.series
    profiles = with_scale(profiles, fit_scaling(rows)[:, 0])
    profiles["n_rows"], profiles["is_robust"] = rows.lengths, ~is_intermittent(rows)

    profiles = with_ends(profiles, rows)
    profiles["middle"] = rows.mean(rows.time)
    profiles["span"] = np.maximum(profiles["last_time"] - profiles["first_time"], 10.0)
    offset = rows.time - profiles["middle"][series]
    moment = rows.mean(offset * scaled(profiles, rows))
    fit = np.minimum(moment**2 / np.maximum(rows.mean(offset**2), 1e-300), 1 - 1e-12)
    # The straighter a series has been, the further its line is trusted.
    profiles["reach"] = profiles["span"] * (0.5 + np.sqrt(fit / (1 - fit)) * (rows.lengths > 4))
    profiles["jump"] = dominant_shifts(rows, scaled(profiles, rows), fit)
    return profiles


def with_ends(profiles: Profiles, rows: Panel) -> Profiles:
    profiles = profiles.copy()
    profiles["first_time"] = rows.reduce(np.minimum, rows.time, 0.0)
    profiles["last_time"] = rows.reduce(np.maximum, rows.time, 0.0)
    return profiles


def common_profile(rows: Panel) -> Profiles:
    """One profile for all series together."""
    return new_profiles(replace(rows, bounds=rows.bounds[[0, -1]]))


def with_scale(profiles: Profiles, common: Profiles | None) -> Profiles:
    profiles = profiles.copy()
    if common is not None:
        for name, _ in SCALING:
            profiles[name] = common[name]
    return profiles


def scaled(profiles: Profiles, rows: Panel) -> Floats:
    """The one target of `rows`, on the scale on which it is modelled."""
    return to_scaled(profiles, rows.series, rows.y[:, 0])


def scaled_targets(profiles: list[Profiles], rows: Panel) -> Floats:
    columns = (replace(rows, y=column[:, None]) for column in rows.y.T)
    return np.column_stack([*map(scaled, profiles, columns)])


def trend(profiles: Profiles, series: np.ndarray, time: Floats) -> Floats:
    """Two columns: a line and a parabola. Beyond the data both go straight on, then level off.

    A series that has jumped gets a step in place of the parabola.
    """
    middle, span, reach, first, last, jump = (profiles[name][series] for name, _ in _TREND)
    inside = np.clip(time, first, last)
    x, beyond = (inside - middle) / span, reach * np.tanh((time - inside) / reach) / span
    bend = np.where(np.isnan(jump), 4 * x * (x + 2 * beyond), _STEP * (time < jump))
    return np.column_stack([x + beyond, bend])
