"""What a window says by itself: seasonal profiles, then a weighted bank of smoothers."""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

import numpy as np
from scipy.special import softmax

from skreservoir._echo_state.forecaster.direct.errors import ErrorProcess
from skreservoir._echo_state.forecaster.direct.profiles import without_seasons
from skreservoir._echo_state.forecaster.direct.repeats import repetition
from skreservoir._echo_state.forecaster.direct.windows import TINY, Queries, Windows
from skreservoir._features.level_shifts import find_shifts
from skreservoir._features.outliers import find_anomalies
from skreservoir._features.seasons import Cycle, Seasons
from skreservoir._forecasting.combination import log_weights
from skreservoir._smoothing.bank import Bank, BankRows, bank_for, blended, smooth
from skreservoir._typing import Floats, Ints

N_TRAITS = 6
TRENDS = ("drift", "even", "recent_growth", "slope", "damped_trend")
"""The departures whose weight the reservoir's state sets."""

_BLENDS = ("one_step", "even", "slow_level", "fast_level", "fast_season", "damped_trend")
# Readouts of unlike panels agreed on about these weights, so every series starts from them.
_PRIOR = {"one_step": 0.05, "even": 0.15, "fast_season": 0.1, "damped_trend": 0.3}


@dataclass(frozen=True)
class LocalForecast:
    """Forecasts of a series that has had its effects taken out.

    Attributes
    ----------
    forecast, spread, height : ndarray of shape (n_queries,)
        `spread` is about the mean absolute error to expect, and `height` the forecast over the
        window's mean.
    departures : dict of ndarray of shape (n_queries,)
        Ways in which the forecast could plausibly differ.
    unrest : ndarray of shape (n_queries, n_memories)
        Logs of the recent errors over their usual size.
    regimes : ndarray of shape (2, n_queries)
        The levels after and before a recent shift, over that of the forecast.
    doubt : ndarray of shape (n_queries,)
        The probability of each of those.
    process : ndarray of shape (n_queries, 4)
        The fields of an `ErrorProcess`.
    adjusted, innovations : ndarray of shape (n_rows,)
        The series less its seasons and shifts, and its one-step errors over their usual size.
    traits : ndarray of shape (n_windows, N_TRAITS)
        Numbers of about unit size that describe a window, such as the strength of its trend.
    led : ndarray of shape (n_queries, n_past) or None
        What each past covariate has added to the forecast.
    """

    forecast: Floats
    spread: Floats
    height: Floats
    departures: dict[str, Floats]
    unrest: Floats
    regimes: Floats
    doubt: Floats
    process: Floats
    adjusted: Floats
    innovations: Floats
    traits: Floats
    led: Floats | None = None

    def take(self, queries: Ints) -> LocalForecast:
        names = "forecast", "spread", "height", "unrest", "doubt", "process"
        return replace(
            self,
            departures={name: each[queries] for name, each in self.departures.items()},
            regimes=self.regimes[:, queries],
            led=None if self.led is None else self.led[queries],
            **{name: getattr(self, name)[queries] for name in names},
        )


def local_forecast(
    windows: Windows,
    queries: Queries,
    seasons: Seasons,
    cycles: list[Cycle],
    shared: tuple[Floats, ...],
    power: Floats,
) -> LocalForecast:
    """`shared` holds the panel's profiles, and `power` each window's Box-Cox power."""
    lead, window, panel = np.abs(queries.lead), windows.owner[queries.origin], windows.panel
    season, week, is_smooth = seasons.first, 7 * seasons.day, ~windows.intermittent
    values, profiles, n_fitted = without_seasons(windows, windows.y, cycles, shared)
    shifts = find_shifts(values, panel.bounds, windows.n_known * is_smooth, week)
    # The last rows may be the start of a new level, so none of them is an anomaly.
    is_settled = windows.known & panel.by_row(is_smooth)
    anomalies = find_anomalies(values - shifts.offsets, is_settled, panel.bounds, seasons.longest)
    anomalies &= windows.age >= (3 if seasons.is_coarse else week)
    if shifts.offsets.any() or anomalies.any():
        windows = windows.with_y(np.where(anomalies, np.nan, windows.y - shifts.offsets))
        values, profiles, n_fitted = without_seasons(windows, windows.y, cycles, shared)
    profiles = [profile[queries.target] for profile in profiles]

    evolving = [(cycle.n_bins, cycle.bins) for cycle in cycles if cycle.evolving]
    bank, far = bank_for(len(evolving)), int(np.clip(round(0.75 * season), 4, 36))
    recency = np.exp(-np.abs(windows.age) / (20 * max(season, 6))) * windows.known
    bank_rows = rows_of(windows, values, recency)
    smoothed = smooth(bank_rows, evolving, far, (queries.origin, queries.target, lead))
    slope, losses, counts = bank_rows.slopes, smoothed.losses, smoothed.counts
    blends = _blends(bank, losses, counts / np.sqrt([1, far]), windows.intermittent)
    likeliest = blends[:, :1].copy()

    near_error, far_error = np.einsum("wlk,wk->lw", losses, blends[:, 0])
    # The unit of y has seen the rows after the cut, so sizes are relative to those before.
    size = windows.mean(np.abs(1 + panel.by_row(power) * windows.y)) + TINY
    noise = near_error * (1 + 1.5 * n_fitted / windows.count)
    # Few errors say little, and a line fits two values with none: then its size is all there is.
    is_short = windows.count < 10
    noise += is_short * 0.25 * size / (1 + np.maximum(windows.count - 2, 0) ** 2) ** 2
    typical, n = bank.mean(blends[:, 0] ** 2), np.maximum(windows.n_known, 3.0)
    # The variance of the slope of a random walk, plus that of a line through noise.
    slope_variance = typical.level_gain**2 / n + 12 / n**3
    tilt = slope_variance + 3 * typical.trend_gain**2
    process = ErrorProcess(typical.level_gain, typical.persistence, 1 / n, tilt).take(window)
    spreading, evidence = far_error / near_error, counts[:, 1] / (counts[:, 1] + 2 * far)
    # Far beyond the length of a window its slope has faded, and so has the error in that slope.
    felt_lead = np.minimum(lead, np.sqrt(2 * n[window] * lead).astype(np.int64))
    spread = noise[window] * process.growth(felt_lead, far, spreading[window], evidence[window])

    # A slope is followed for about as long as it was seen, and longer if it is clear.
    lifetime = (n * (1 + slope**2 / (4 * noise**2 * slope_variance)))[window]
    whole_slope = slope[window] * -lifetime * np.expm1(-lead / lifetime) * np.sign(queries.lead)
    # Growth in logs is continued along its tangent, since it seldom compounds for long.
    bend = (1 - power[window]) * np.maximum(whole_slope, 0) + TINY
    whole_slope *= np.log1p(bend) / bend
    drifts = (blends @ bank.drift)[window] * whole_slope[:, None]
    levels = blended(smoothed.forecasts, window, blends) + drifts
    departures = dict(zip(_BLENDS, (levels[:, 1:] - levels[:, :1]).T, strict=True))
    forecast = levels[:, 0] + sum(profiles) + shifts.offsets[queries.origin]
    forecast += is_smooth[window] * sum(departures[name] * w for name, w in _PRIOR.items())

    width = max(season, 2)
    rates = np.array([3.5 / week, 2 / (width + 1), 1 / (width + 0.5), 0.0])
    latest, recent, before, mean = windows.fading_means(values, rates, queries).T
    departures |= {
        "drift": drifts[:, 0],
        "fading_error": blended(smoothed.fading, window, likeliest)[:, 0],
        "season": 0.3 * profiles[0] if profiles else 0 * forecast,
        "slope": whole_slope,
        "recent_growth": 2 * (recent - before) * np.minimum(lead / width, 8),
        "to_mean": (mean - recent) * (1 - typical.level_gain[window]) ** 4,
        "rate": (1 + forecast) * ~is_smooth[window],
    }
    innovations = blended(smoothed.errors, windows.owner, likeliest)[:, 0] / panel.by_row(noise)
    unrest = _unrest(windows, queries, np.minimum(np.abs(innovations), 20), seasons.day, cycles)
    unrest[is_short[window]] = 0
    # Recent errors that differ by more than chance explains show a new level of noise. Within a
    # day they come in clusters, so a few hours of them must differ by more.
    is_new = -np.expm1(-((unrest[:, 1:3] / (0.4 * np.array([1, seasons.day**0.2]))) ** 4))
    is_new[:, 1] *= unrest[:, 2] > np.maximum(unrest[:, 1], 0)
    change = is_new[:, 0] * unrest[:, 1]
    spread *= np.exp(1.25 * (change + is_new[:, 1] * (unrest[:, 2] - change)))
    # The readout learns that unrest passes, which a new level does not.
    unrest *= 1 - is_new.max(axis=1, keepdims=True)

    rows, repeated, spreads = repetition(windows, queries, season, far_error)
    forecast[rows], spread[rows] = repeated + shifts.offsets[queries.origin[rows]], spreads + TINY
    for departure in departures.values():
        departure[rows] = 0
    traits = (
        slope / noise,
        np.log(noise / size) / 2 + 1.5,
        2 * typical.level_gain - 1,
        2 * np.log(spreading) - 0.5,
        3 * typical.first_gain - 0.5,
        1 - 2 * power,
    )
    return LocalForecast(
        forecast=forecast,
        spread=spread,
        height=(forecast - mean) / size[window],
        departures=departures,
        unrest=unrest,
        regimes=np.array([latest, latest - shifts.jump[window]]) - levels[:, 0],
        doubt=shifts.doubt(seasons.day)[window] * (windows.age[queries.origin] == 0),
        process=np.column_stack(astuple(process)),
        adjusted=values,
        innovations=np.clip(innovations, -4, 4),
        traits=np.clip(np.column_stack(traits), -2, 2),
    )


def rows_of(windows: Windows, values: Floats, weights: Floats) -> BankRows:
    steps = np.nan_to_num(np.abs(np.diff(values, prepend=np.nan)))
    steps[windows.panel.bounds[:-1]] = 0
    usual = windows.total(steps * windows.known) / np.maximum(windows.mean(steps > TINY), TINY)
    limits = np.where(windows.intermittent | (usual == 0), np.inf, 2.5 * usual / windows.count)
    bounds, slopes = windows.panel.bounds.copy(), windows.slope(values)
    return BankRows(values, weights, bounds, slopes, limits, windows.intermittent)


def _blends(bank: Bank, losses: Floats, counts: Floats, intermittent: np.ndarray) -> Floats:
    """Weights on the smoothers: by their likelihood, and then in each way of `_BLENDS`."""
    fits = log_weights(losses, counts)
    prior = np.where(intermittent[:, None], bank.intermittent_prior, bank.prior)
    score = prior + fits.mean(axis=1)
    kinds = (
        bank.level_gain < 0.1,
        bank.level_gain > 0.5,
        bank.first_gain > 0.25,
        bank.trend_gain > 0,
    )
    scores = score, prior + fits[:, 0], 0.2 * score, *(score + 25 * kind for kind in kinds)
    return softmax(np.stack(scores, axis=1), axis=2)


def _unrest(
    windows: Windows, queries: Queries, sizes: Floats, day: int, cycles: list[Cycle]
) -> Floats:
    """Memories of the size of the innovations: fast, middling and slow, and by season."""
    rates = np.array([0.2, 0.04, 0.04 * np.sqrt(day), 0.008]) / np.sqrt(day)
    memories = [windows.fading_means(sizes, rates, queries)]
    for cycle in cycles:
        if cycle.evolving:
            memories.append(windows.fading_means(sizes, np.array([0.05]), queries, cycle.bins))
    return np.log(0.2 + 0.8 * np.hstack(memories))
