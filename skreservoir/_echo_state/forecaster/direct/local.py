"""What a window says by itself: a forecast, the ways it could differ, and its spread."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from skreservoir._echo_state.forecaster.direct.regressors import Response
from skreservoir._echo_state.forecaster.direct.repeats import repetition
from skreservoir._echo_state.forecaster.direct.seasonality import Seasonality
from skreservoir._echo_state.forecaster.direct.view import BLENDS, view
from skreservoir._echo_state.forecaster.direct.windows import TINY, Queries, Scale, Windows
from skreservoir._typing import Floats

DEPARTURES = (
    *BLENDS,
    *("drift", "fading_error", "season"),
    *("slope", "recent_growth", "to_mean", "logs"),
)
"""What a readout can add to a forecast: other blends, more of one of its parts, other moves."""

N_TRAITS = 6

# Readouts of unlike panels agreed on about these weights, so every series starts from them.
_PRIOR = {"one_step": 0.05, "even": 0.15, "fast_season": 0.1, "damped_trend": 0.3}
_MAX_EVIDENCE_FOR_SCALE = 5


@dataclass(frozen=True)
class LocalForecast:
    """Forecasts in units of each window's size.

    Attributes
    ----------
    forecast, spread : ndarray of shape (n_queries,)
        `spread` is about the mean absolute error to expect.
    departures : ndarray of shape (n_queries, n_departures)
    innovations : ndarray of shape (n_rows,)
        One-step errors over their usual size.
    traits : ndarray of shape (n_windows, N_TRAITS)
        Numbers of about unit size that describe a window, such as the strength of its trend.
    process : ndarray of shape (n_windows, 4)
        The fields of an `ErrorProcess`.
    """

    forecast: Floats
    spread: Floats
    departures: Floats
    innovations: Floats
    traits: Floats
    process: Floats


def local_forecast(
    windows: Windows, queries: Queries, cycles: Seasonality, response: Response | None
) -> LocalForecast:
    """The views on the plain and the log scale, averaged by how well each fits."""
    positions = cycles.at(windows.panel.time)
    scales = [Scale(windows, logged) for logged in (False, True)[: 1 + windows.loggable.any()]]
    effects = [(np.zeros(1), np.zeros(1))] * len(scales)
    if response:
        effects = response.effects(windows, queries, positions, scales)
    views = [
        view(scale, queries, positions, cycles.first, *effect)
        for scale, effect in zip(scales, effects, strict=True)
    ]
    plain, logs = views[0], views[-1]
    evidence = np.minimum(windows.count / 4, _MAX_EVIDENCE_FOR_SCALE) * (plain.misfit - logs.misfit)
    share = windows.loggable * expit(evidence)
    window = windows.owner[queries.origin]
    asked = share[window]

    forecast = _mix(plain.forecast, logs.forecast, asked)
    spread = _mix(plain.spread, logs.spread, asked)
    moves = {name: _mix(move, logs.moves[name], asked) for name, move in plain.moves.items()}
    # An intermittent series has no view in logs, and moves the log of its rate instead.
    towards_logs = (logs.forecast - plain.forecast) * 4 * asked * (1 - asked)
    moves["logs"] = np.where(windows.intermittent[window], forecast, towards_logs)
    forecast += ~windows.intermittent[window] * sum(moves[name] * w for name, w in _PRIOR.items())
    departures = np.column_stack([moves[name] for name in DEPARTURES])

    rows, forecasts, spreads = repetition(windows, queries, cycles.first, plain.far_error)
    forecast[rows], spread[rows], departures[rows] = forecasts, spreads + TINY, 0
    traits = np.column_stack([_mix(plain.traits, logs.traits, share[:, None]), 2 * share - 1])
    return LocalForecast(
        forecast=forecast,
        spread=spread,
        departures=departures,
        innovations=_mix(plain.innovations, logs.innovations, windows.by_row(share)),
        traits=np.clip(traits, -2, 2),
        process=_mix(plain.process, logs.process, share[:, None]),
    )


def _mix(first: Floats, second: Floats, share_of_second: Floats) -> Floats:
    return first + share_of_second * (second - first)
