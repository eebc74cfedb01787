"""Exact periods, the cycles of irregular data, and oscillations that do not keep their phase."""

from dataclasses import dataclass

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft
from scipy.optimize import minimize_scalar

from skreservoir._data.panel import Panel
from skreservoir._data.selection import observed, spread_sample
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats

Track = tuple[Floats, Floats]
"""The times of one target of one series, from 0, and its standardised values."""

_MOST_TRACKS = 16
_MOST_ROWS = 20_000
_SURVEYED = 100
_FEWEST_CYCLES = 2.5
_MOST_GRID = 2**22
_OVERSAMPLING = 4
_MOST_FOUND = 3
_CANDIDATES = 5
_HARMONICS = 3
_FEWEST_ROWS = 16
_CHANCE_GAIN = 7.0
_FAMILIAR = (4, 5, 7, 12, 24, 48, 52, 96, 144, 168, 288, 336, 672, 1008, 2016)
_FEWEST_OSCILLATIONS = 5
_CYCLES_TO_TEST = 15


@dataclass(frozen=True)
class Periods:
    """Periods in steps.

    `seasons` follow the local clock and `found` ones elapsed time. `stochastic` is the period of an
    oscillation that need not keep its phase. `vary` says that series have cycles of their own.
    """

    seasons: tuple[float, ...]
    found: tuple[float, ...] = ()
    stochastic: float | None = None
    vary: bool = False


def find_cycles(
    known: Panel, calendar: Calendar, seasons: tuple[float, ...], search: bool
) -> Periods:
    """Without `search`, the given seasons are the only cycles that keep their phase."""
    tracks = _tracks(known, _MOST_TRACKS)
    if not tracks:
        return Periods(seasons)
    span = max(time[-1] for time, _ in tracks)
    dated = (*calendar.short_cycles, *([calendar.year] if calendar.year else []))
    found: list[float] = []
    if search and not calendar.regular:
        found = _searched(tracks, span)
        seasons = tuple(s for s in dated if any(abs(1 / s - 1 / p) * span < 0.2 for p in found))
        found = [p for p in found if all(abs(1 / s - 1 / p) * span >= 0.2 for s in seasons)]
    elif search:
        # A test has little power on a few weeks, and a cycle that is not there gets shrunk.
        likely = [cycle for cycle in calendar.short_cycles if 2 < span / cycle < _CYCLES_TO_TEST]
        seasons = tuple(sorted({*seasons, *likely}))
        for period in [season for season in seasons if season not in dated]:
            others = [season for season in seasons if season != period] + found
            exact, misfit = _refined(tracks, period, others, span)
            gain = _misfit(tracks, [period, *others]) - misfit
            # Slow noise flatters any change, so a length that calendars have is hard to unseat.
            is_familiar = period in _FAMILIAR or period % 365.25 == 0
            needed = sum(0.1 * len(time) if is_familiar else _CHANCE_GAIN for time, _ in tracks)
            is_kept = gain < needed and (is_familiar or period == round(period))
            if not is_kept and period < span / 2:
                found.append(exact)
                seasons = tuple(season for season in seasons if season != period)
    if search and calendar.regular and known.n_series == 1:
        # Gaps can hide even a plain cycle from the spectrum that chose the seasons.
        for track in tracks:
            if len(found) < _MOST_FOUND and (
                frequency := _own_frequency(track, [*seasons, *found])
            ):
                found.append(1 / frequency)
    stochastic = _stochastic_cycle(tracks, span)
    steady = [season for season in seasons if season in dated or 8 * season < span]
    if stochastic and any(0.75 < stochastic / season < 1.33 for season in steady):
        stochastic = None
    vary = search and known.n_series > 1
    vary = vary and any(_own_frequency(t, [*seasons, *found]) for t in _tracks(known, _SURVEYED))
    return Periods(seasons, tuple(sorted(found)), stochastic, vary)


def own_frequencies(rows: Panel, shared: list[float]) -> Floats:
    """For each series of one target, a strong cycle that is not `shared`, in radians per step."""
    tracks = (_track(rows, series) for series in range(rows.n_series))
    return 2 * np.pi * np.array([_own_frequency(t, shared) if t else 0.0 for t in tracks])


def _own_frequency(track: Track, shared: list[float]) -> float:
    span, left = track[0][-1], _residual(track, shared)
    frequency, power = _periodogram([(track[0], left)], [], span, max(1.0, span / 2**15))
    peak = power.argmax()
    share = 2 * power[peak] / len(left)
    if share < 0.5 or share * left.var() < 0.02 or frequency[peak] * span < _FEWEST_CYCLES:
        return 0.0
    return 1 / _refined([track], 1 / frequency[peak], shared, span)[0]


def _track(rows: Panel, series: int) -> Track | None:
    """None for a series that is short, or nothing but a straight line."""
    one = rows.shard(series, series + 1)
    if len(one.time) < _FEWEST_ROWS:
        return None
    y = one.y[:, 0] / (np.abs(one.y).max() or 1.0)
    track = one.time - one.time[0], (y - y.mean()) / max(y.std(), 1e-10)
    return track if y.std() > 1e-10 and _residual(track, []).std() > 1e-6 else None


def _tracks(known: Panel, most: int) -> list[Track]:
    tracks = []
    for target in range(known.y.shape[1]):
        rows = observed(known, target).recent(_MOST_ROWS)
        lengths = rows.lengths * (rows.lengths >= _FEWEST_ROWS)
        if lengths.any():
            sample = spread_sample(lengths, most * min(int(lengths.max()), 1000))
            tracks += [track for series in sample if (track := _track(rows, series))]
    return tracks[:: (len(tracks) - 1) // most + 1 or 1]


def _residual(track: Track, periods: list[float]) -> Floats:
    """What a line and a few harmonics of each period leave unexplained."""
    time, y = track
    orders = np.arange(1, min(_HARMONICS, len(y) // 16) + 1)
    phases = time[:, None] * np.outer(2 * np.pi / np.array(periods), orders).ravel()
    basis = np.column_stack([np.ones(len(y)), time / time[-1], np.cos(phases), np.sin(phases)])
    gram = basis.T @ basis + 1e-9 * np.eye(basis.shape[1])
    return y - basis @ np.linalg.solve(gram, basis.T @ y)


def _misfit(tracks: list[Track], periods: list[float]) -> float:
    """Twice the negative log likelihood, less a constant."""
    return sum(len(t[0]) * np.log(np.mean(_residual(t, periods) ** 2) + 1e-14) for t in tracks)


def _refined(
    tracks: list[Track], period: float, others: list[float], span: float
) -> tuple[float, float]:
    """The best period near the given one, and its misfit."""
    best = minimize_scalar(
        lambda shift: _misfit(tracks, [1 / (1 / period + shift / span), *others]),
        bounds=(-0.3, 0.3),
        options={"xatol": 1e-5},
    )
    return float(1 / (1 / period + best.x / span)), float(best.fun)


def _periodogram(
    tracks: list[Track], periods: list[float], span: float, spacing: float
) -> tuple[Floats, Floats]:
    """Frequencies and mean power, with times rounded to a fine grid so that one FFT does all."""
    size = next_fast_len(int(_OVERSAMPLING * span / spacing) + 2, real=True)
    power = np.zeros(size // 2 + 1)
    for track in tracks:
        values = _residual(track, periods)
        grid = np.bincount(np.rint(track[0] / spacing).astype(np.int64), values, size)
        power += np.abs(rfft(grid)) ** 2 / (values @ values + 1e-300)
    return np.arange(len(power)) / (size * spacing), power / len(tracks)


def _searched(tracks: list[Track], span: float) -> list[float]:
    """Significant peaks, one at a time, each the best of its aliases by least squares."""
    short_gap = np.quantile(np.concatenate([np.diff(time) for time, _ in tracks]), 0.1)
    spacing = max(short_gap / 2, _OVERSAMPLING * span * len(tracks) / _MOST_GRID)
    found: list[float] = []
    for _ in range(_MOST_FOUND):
        frequency, power = _periodogram(tracks, found, span, spacing)
        n_usable = len(power) // 2
        is_peak = (power > np.roll(power, 1)) & (power >= np.roll(power, -1))
        peaks = np.flatnonzero((is_peak & (frequency * span >= _FEWEST_CYCLES))[:n_usable])
        candidates = []
        # Evenly spaced bursts give a row of equal aliases, of which the slowest is the likeliest.
        slowest = peaks[power[peaks] > 0.8 * power[peaks].max(initial=0)][:1]
        for peak in np.union1d(slowest, peaks[np.argsort(-power[peaks])[:_CANDIDATES]]):
            # Against its neighbours, since a wandering level has power at all slow frequencies.
            width = max(peak // 4, min(10 * _OVERSAMPLING, peak - 1))
            background = np.median(power[peak - width : peak + width + 1]) / np.log(2)
            is_new = all(abs(frequency[peak] - 1 / period) * span > 1 for period in found)
            if is_new and power[peak] > background * (np.log(n_usable) + 3):
                candidates.append(_refined(tracks, 1 / frequency[peak], found, span))
        if not candidates:
            break
        found.append(min(candidates, key=lambda pair: pair[1] - 4 * np.log(pair[0]))[0])
    return [_refined(tracks, p, [q for q in found if q != p], span)[0] for p in found]


def _stochastic_cycle(tracks: list[Track], span: float) -> float | None:
    """Twice the lag of the first deep trough of the autocorrelation, if there is one."""
    spacing = max(1.0, span / 2**15)
    size = 2 * next_fast_len(int(span / spacing) + 2, real=True)
    spectra = np.zeros((2, size // 2 + 1))
    for track in tracks:
        bins, values = np.rint(track[0] / spacing).astype(np.int64), _residual(track, [])
        grids = [np.bincount(bins, weights, size) for weights in (values / values.std(), None)]
        spectra += np.abs(rfft(grids)) ** 2
    products, pairs = irfft(spectra)[:, : size // 5 + 2]
    # Distant lags have few pairs, and their noise must not pass for a trough.
    correlation = products / (pairs + 20) * (1 - np.arange(len(pairs)) * spacing / span)
    lag = int(correlation.argmin())
    # A random walk, too, swings once or twice in any span.
    is_repeated = len(tracks) * span > _FEWEST_OSCILLATIONS * 2 * lag * spacing
    if correlation[lag] > -0.3 or not 3 <= lag < len(correlation) - 1 or not is_repeated:
        return None
    left, low, right = correlation[lag - 1 : lag + 2]
    return float(2 * spacing * (lag + (left - right) / (left - 2 * low + right + 1e-12) / 2))
