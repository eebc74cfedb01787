"""A forecast on one scale of y: seasonal profiles, then a weighted bank of smoothers."""

from __future__ import annotations

from dataclasses import astuple, dataclass

import numpy as np
from scipy.special import softmax

from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.seasonality import Cycle
from skreservoir._echo_state.forecaster.direct.windows import TINY, Queries, Scale, Windows
from skreservoir._smoothing.bank import Bank, Smoothing
from skreservoir._typing import Floats

BLENDS = ("one_step", "even", "slow_level", "fast_level", "fast_season", "damped_trend")
"""Other ways of weighting the smoothers than by their likelihood."""

_CLIP = 2.5
_MEMORY_SEASONS = 20
_MAX_EVIDENCE = 60
_EVEN_SHARPNESS = 0.2
_LEANING = 25.0
_OPTIMISM = 1.5
_FEW_VALUES = 10
_NOISE_OF_ONE_VALUE = 0.25
_MAX_INNOVATION = 4.0
_MAX_SEASONS_OF_GROWTH = 8


@dataclass(frozen=True)
class View:
    """The parts of an `LocalForecast` on one scale, with `moves` for its departures.

    For each window, `misfit` is the log of the one-step error in y, and `far_error` is the mean
    error most of a season ahead.
    """

    forecast: Floats
    spread: Floats
    moves: dict[str, Floats]
    innovations: Floats
    traits: Floats
    process: Floats
    misfit: Floats
    far_error: Floats


def view(
    scale: Scale,
    queries: Queries,
    cycles: list[Cycle],
    season: int,
    effect: Floats,
    asked_effect: Floats,
) -> View:
    """`effect` is that of the regressors on each row, and `asked_effect` on each query."""
    windows, lead = scale.windows, queries.lead
    window = windows.owner[queries.origin]
    values, profiles, n_fitted = _without_seasons(windows, scale.values - effect, cycles)
    profiles = [profile[queries.target] for profile in profiles]

    smoothing = smoothing_of(windows, values, cycles)
    bank, slope = smoothing.bank, smoothing.slope
    far = int(np.clip(round(0.75 * season), 4, 36))
    recency = np.exp(-np.abs(windows.age) / (_MEMORY_SEASONS * max(season, 6))) * windows.known
    losses, counts = smoothing.losses(np.array([1, far]), recency)
    blends = _blends(bank, losses, counts / np.sqrt([1, far]), windows.intermittent)
    answers, errors = smoothing.forecasts(queries.origin, queries.target, lead, blends)

    near_error, far_error = np.einsum("wlk,wk->lw", losses, blends[:, 0])
    noise = near_error * (1 + _OPTIMISM * n_fitted / windows.count)
    # Few errors say little, and a series of one value has none: then its size is all there is.
    noise += (windows.count < _FEW_VALUES) * _NOISE_OF_ONE_VALUE / (1 + counts[:, 0] ** 2) ** 2
    typical = bank.mean(blends[:, 0] ** 2)
    n = np.maximum(windows.n_known, 3.0)
    # The variance of the slope of a random walk, plus that of a line through noise.
    slope_variance = typical.level_gain**2 / n + 12 / n**3
    tilt = slope_variance + 3 * typical.trend_gain**2
    process = ErrorProcess(typical.level_gain, typical.persistence, 1 / n, tilt)
    spreading, weight = far_error / near_error, counts[:, 1] / (counts[:, 1] + 2 * far)
    # Far beyond the length of a window its slope has faded, and so has the error in that slope.
    felt_lead = np.minimum(lead, np.sqrt(2 * n[window] * lead).astype(np.int64))
    growth = process.take(window).growth(felt_lead, far, spreading[window], weight[window])

    # A slope is followed for about as long as it was seen, and longer if it is clear.
    lifetime = (n * (1 + slope**2 / (4 * noise**2 * slope_variance)))[window]
    whole_slope = slope[window] * -lifetime * np.expm1(-lead / lifetime)
    drifts = (blends @ bank.drift)[window] * whole_slope[:, None]
    level = answers[:, 0] + sum(profiles) + asked_effect
    forecast, derivative = scale.restored(window, level, drifts[:, 0])

    totals = answers[:, :-1] + drifts
    recent, before = _trailing_means(windows, values, queries, season)
    moves = dict(zip(BLENDS, (totals[:, 1:] - totals[:, :1]).T, strict=True)) | {
        "drift": drifts[:, 0],
        "fading_error": answers[:, -1],
        "season": 0.3 * profiles[0] if profiles else np.zeros(len(lead)),
        "slope": whole_slope,
        "recent_growth": (recent - before) * np.minimum(lead / season, _MAX_SEASONS_OF_GROWTH),
        "to_mean": -recent * (1 - typical.level_gain[window]) ** 4,
    }
    traits = (
        slope / noise,
        np.log(noise) / 2 + 1.5,
        2 * typical.level_gain - 1,
        2 * np.log(spreading) - 0.5,
        3 * typical.first_gain - 0.5,
    )
    return View(
        forecast=forecast,
        spread=noise[window] * growth * np.maximum(derivative, 0.05),
        moves={name: derivative * scale.bounded(move) for name, move in moves.items()},
        innovations=np.clip(errors / windows.by_row(noise), -_MAX_INNOVATION, _MAX_INNOVATION),
        traits=np.column_stack(traits),
        process=np.column_stack(astuple(process)),
        misfit=np.log(near_error) + (windows.mean(scale.values) if scale.logged else 0),
        far_error=far_error,
    )


def smoothing_of(windows: Windows, values: Floats, cycles: list[Cycle]) -> Smoothing:
    steps = np.nan_to_num(np.abs(np.diff(values, prepend=np.nan)))
    steps[windows.panel.bounds[:-1]] = 0
    usual = windows.total(steps * windows.known) / np.maximum(windows.mean(steps > TINY), TINY)
    limits = np.where(windows.intermittent | (usual == 0), np.inf, _CLIP * usual / windows.count)
    seasons = [(cycle.n_bins, cycle.bins) for cycle in cycles if cycle.evolving]
    layout = windows.panel.bounds, windows.n_known
    return Smoothing(values, *layout, windows.slope(values), limits, windows.intermittent, seasons)


def _without_seasons(
    windows: Windows, values: Floats, cycles: list[Cycle]
) -> tuple[Floats, list[Floats], Floats]:
    """What is left, each cycle's part of every row, and the parameters fitted to each window."""
    parts, n_fitted = [], np.ones(len(windows.count))
    for cycle in cycles:
        profiles, n_parameters = cycle.profiles(windows, values)
        parts.append(cycle.by_row(windows, profiles))
        values, n_fitted = values - parts[-1], n_fitted + n_parameters
    return values, parts, n_fitted


def _blends(bank: Bank, losses: Floats, counts: Floats, intermittent: np.ndarray) -> Floats:
    """Weights on the smoothers: by their likelihood, and then in each way of `BLENDS`."""
    excess = np.log(losses / losses.min(axis=2, keepdims=True))
    fits = -excess * np.minimum(counts, _MAX_EVIDENCE)[:, :, None]
    prior = np.where(intermittent[:, None], bank.intermittent_prior, bank.prior)
    score = prior + fits.mean(axis=1)
    scores = {
        "one_step": prior + fits[:, 0],
        "even": _EVEN_SHARPNESS * score,
        "slow_level": score + _LEANING * (bank.level_gain < 0.1),
        "fast_level": score + _LEANING * (bank.level_gain > 0.5),
        "fast_season": score + _LEANING * (bank.first_gain > 0.25),
        "damped_trend": score + _LEANING * (bank.trend_gain > 0),
    }
    return softmax(np.stack([score, *(scores[name] for name in BLENDS)], axis=1), axis=2)


def _trailing_means(
    windows: Windows, values: Floats, queries: Queries, width: int
) -> tuple[Floats, Floats]:
    """The means of the `width` observations up to each origin, and of those before them.

    Both are measured from the mean of the window.
    """
    observed = ~np.isnan(values)
    seen = (values - windows.by_row(windows.mean(values)))[observed]
    # One running sum serves all windows, so none may swamp the digits of the others.
    sums = np.append(0.0, np.cumsum(np.clip(seen, -1e3, 1e3)))
    n_before = np.append(0, np.cumsum(observed))
    first = n_before[windows.panel.bounds[windows.owner[queries.origin]]]
    stop = n_before[queries.origin + 1]
    widths = np.clip((stop - first) // 2, 1, width)
    middle = np.maximum(stop - widths, first)
    start = np.maximum(middle - widths, first)
    recent = (sums[stop] - sums[middle]) / widths
    return recent, np.where(middle > start, (sums[middle] - sums[start]) / widths, recent)
