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
`last_time`. `usual_size` is the mean log size of its innovations in training, and `volatility`
their present size over that. `energy` is how much it had seen of each regressor. For small counts,
`to_mean` is the total of its values over that of their one-step forecasts. `usual_effect` is the
median of what regressors and events add to its rows, with its `gains` on them as in training.

The `BREAKS` are found on a calendar. `jump` is the time of a change of level that dominates the
series or that the filter has lost, or NaN. It may have lost one if the series `is_astray`: its last
innovations lie a deviation to one side.

`region` selects its holidays, `traits` are the features of its static columns, and `to_rest` is
what turns each place in its week into the same hour of a day of rest.
"""

MOST_BREAKS = 6
_BEND_REACH = 0.2
"""The share of the line's reach for which the slope that a bend has added goes on."""

_TREND = [(name, float) for name in ("middle", "span", "reach", "first_time", "last_time")]
_NUMBERS = [
    (name, float)
    for name in ("frequency", "jump", "usual_size", "volatility", "to_mean", "usual_effect")
]
_OTHERS = [("n_rows", int), ("is_robust", bool), ("is_astray", bool), ("region", int)]
BREAKS = ("shifts", "episode_starts", "episode_ends")


def new_profiles(rows: Panel, **widths: int) -> Profiles:
    """Profiles of the observed `rows` of one target on their plain scale, with further arrays."""
    arrays = [
        (name, float, (width,))
        for name, width in (dict.fromkeys(BREAKS, MOST_BREAKS) | widths).items()
    ]
    profiles = np.zeros(rows.n_series, [*SCALING, *_TREND, *_NUMBERS, *_OTHERS, *arrays])
    series = rows.series
    profiles = with_scale(profiles, fit_scaling(rows)[:, 0])
    profiles["n_rows"], profiles["is_robust"] = rows.lengths, ~is_intermittent(rows)

    profiles = with_ends(profiles, rows)
    profiles["middle"] = rows.mean(rows.time)
    profiles["span"] = np.maximum(profiles["last_time"] - profiles["first_time"], 10.0)
    offset = rows.time - profiles["middle"][series]
    moment = rows.mean(offset * scaled(profiles, rows))
    fit = np.minimum(moment**2 / np.maximum(rows.mean(offset**2), 1e-300), 1 - 1e-12)
    # The straighter a series has been, the further its line is continued.
    profiles["reach"] = profiles["span"] * 0.2 * (1 + np.sqrt(fit / (1 - fit)) * (rows.lengths > 4))
    profiles["volatility"] = profiles["to_mean"] = 1.0
    for name in (*BREAKS, "usual_size"):
        profiles[name] = np.nan
    profiles["jump"] = dominant_shifts(rows, scaled(profiles, rows), fit)
    return profiles


def with_ends(profiles: Profiles, rows: Panel) -> Profiles:
    profiles = profiles.copy()
    profiles["first_time"] = rows.reduce(np.minimum, rows.time, 0.0)
    profiles["last_time"] = rows.reduce(np.maximum, rows.time, 0.0)
    return profiles


def common_profile(rows: Panel) -> Profiles:
    """One profile for all series together."""
    return new_profiles(rows.pooled())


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
    """Two columns: a line and a parabola. Beyond the data both go straight on, then level off."""
    middle, span, reach, first, last = (profiles[name][series] for name, _ in _TREND)
    inside = np.clip(time, first, last)
    x = (inside - middle) / span
    beyond, bent = (r * np.tanh((time - inside) / r) / span for r in (reach, _BEND_REACH * reach))
    return np.column_stack([x + beyond, 4 * x * (x + 2 * bent)])
