"""Choosing the cycles of a panel from its calendar and its spectrum."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import next_fast_len, rfft
from scipy.special import fdtrc

from skreservoir._data.panel import Panel
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats

_MAX_STEPS = 2**16
_MAX_VALUES = 2**17
_MIN_STEPS = 8
_PADDING = 4
_MAX_HARMONICS = 12
_MAX_FOUND = 2
_SIDEBANDS = 5.5
_PEAK_TOLERANCE = 0.25

_CYCLES_TO_USE = 1.5
_CYCLES_TO_TEST = 4
_CYCLES_TO_FIND = 2.5

# The calendar's cycles are likely beforehand, so they need far less evidence than others.
_CHANCE_FOR_CALENDAR = 0.1
_CHANCE_FOR_OTHERS = 1e-3
_MIN_SHARE_OF_VARIANCE = 0.05

# Undated series that show one of these cycles get the calendar that it belongs to.
_STEPS_PER_DAY = {7: 1} | {day * n: day for day in (24, 48, 96, 144, 288) for n in (1, 7)}


def choose_seasons(season_length: Any, history: Panel, calendar: Calendar) -> tuple[float, ...]:
    """Cycle lengths in steps, shortest first."""
    if not isinstance(season_length, str):
        return _given(season_length)
    if not calendar.regular:
        return ()
    spectrum = Spectrum.of(history)
    short, year = calendar.short_cycles, calendar.year
    if year is None and spectrum:
        days = [
            day
            for found in spectrum.find_cycles([])
            for length, day in _STEPS_PER_DAY.items()
            if abs(found / length - 1) < min(0.4 * length / spectrum.n_steps, 0.01)
        ]
        if days:
            short, year = (float(days[0]), 7.0 * days[0]), 365.25 * days[0]

    longest = (np.max(history.last_time - history.first_time) + 1) / _CYCLES_TO_USE
    seasons: list[float] = []
    for length in short:
        if 2 <= length <= longest and (not spectrum or spectrum.allows(length, seasons)):
            seasons.append(length)
    if year is not None and 2 <= year <= longest:
        seasons.append(year)
    # Harmonics of a year that is still too short to use are no cycles of their own.
    known = (
        [*seasons, year] if year is not None and 2 <= year <= _CYCLES_TO_USE * longest else seasons
    )
    return tuple(sorted(seasons + (spectrum.find_cycles(known) if spectrum else [])))


def _given(season_length: Any) -> tuple[float, ...]:
    lengths = np.ravel([] if season_length is None else season_length)
    if lengths.dtype.kind not in "iuf" or not (np.isfinite(lengths) & (lengths >= 1)).all():
        raise ValueError(f"season_length must be 1 or more steps, but is {season_length!r}.")
    return tuple(np.unique(lengths[lengths > 1]).astype(np.float64).tolist())


@dataclass(frozen=True)
class Spectrum:
    """The mean periodogram of a sample of series, on frequencies from 0 to a half.

    `excess` is the power over that of the neighbouring frequencies, about 1 without a cycle.
    `share` is the part of the variance that a sinusoid at each frequency would explain.
    """

    excess: Floats
    share: Floats
    n_steps: int
    n_series: int

    @classmethod
    def of(cls, history: Panel) -> Spectrum | None:
        values, observed = _recent_values(history)
        if not len(values):
            return None
        n_steps = values.shape[1]
        size = 2 * next_fast_len(_PADDING * n_steps // 2)
        raw = np.abs(rfft(values, size)) ** 2
        share = (2 * raw / observed.sum(axis=1, keepdims=True)).mean(axis=0)
        # Without this filter, a wandering level would pass for a slow cycle.
        memory = (values[:, 1:] * values[:, :-1]).sum(axis=1, keepdims=True).clip(0)
        whitened = (values[:, 1:] - memory * values[:, :-1]) * (observed[:, 1:] & observed[:, :-1])
        power = np.abs(rfft(whitened, size)) ** 2
        power = (power / (power.mean(axis=1, keepdims=True) + 1e-300)).mean(axis=0)
        # Series of one panel share shocks, so many are worth only a few independent ones.
        n_series = min(len(values), 3)
        reach = _background_bins(n_steps)
        mirrored = np.pad(power[1::_PADDING], reach, mode="symmetric")
        medians = np.median(sliding_window_view(mirrored, 2 * reach + 1), axis=1)
        background = np.interp(np.arange(len(power)), np.arange(1, len(power), _PADDING), medians)
        median_to_mean = 1 / (1 - 0.31 / len(values))
        return cls(power / (background * median_to_mean + 1e-12), share, n_steps, n_series)

    def allows(self, length: float, shorter: list[float]) -> bool:
        """Whether the data shows a cycle beyond `shorter`, or is too short to tell."""
        too_short = self.n_steps < _CYCLES_TO_TEST * length
        return too_short or self._chance(length, shorter) < _CHANCE_FOR_CALENDAR

    def find_cycles(self, known: list[float]) -> list[float]:
        """Strong cycles that the `known` ones do not explain."""
        frequencies, shares = self._peaks()
        found: list[float] = []
        for strongest in frequencies[shares >= _MIN_SHARE_OF_VARIANCE]:
            left = self._unexplained(frequencies, known + found)
            if len(found) < _MAX_FOUND and strongest in frequencies[left]:
                found.append(self._cycle_of(strongest, frequencies[left], shares[left]))
        return found

    def _peaks(self) -> tuple[Floats, Floats]:
        """The frequency and share of each peak that noise cannot explain, strongest first."""
        share = np.pad(self.share + 1e-300, _PADDING + 1, mode="reflect")
        highest_near = sliding_window_view(share, 2 * _PADDING + 3).max(axis=1)
        size = 2 * (len(self.share) - 1)
        bins = np.flatnonzero(self.share >= highest_near)
        chance = self._tail(self.excess[bins], 1) * self.n_steps / 2
        bins = bins[(chance < _CHANCE_FOR_OTHERS) & (bins * self.n_steps / size >= _CYCLES_TO_FIND)]
        bins = bins[np.argsort(-self.share[bins])]
        left, top, right = (np.log(share[bins + _PADDING + shift]) for shift in range(3))
        vertex = 0.5 * (left - right) / np.minimum(left - 2 * top + right, -1e-12)
        return (bins + vertex) / size, self.share[bins]

    def _cycle_of(self, strongest: float, frequencies: Floats, shares: Floats) -> float:
        """The length, whole if it can be, whose harmonics take in `strongest` and most else."""
        best, best_share = float(1 / strongest), 0.0
        for harmonic in range(1, 3 * _MAX_HARMONICS):
            length = round(harmonic / strongest)
            if length * _CYCLES_TO_FIND > self.n_steps:
                break
            harmonics = np.rint(frequencies * length)
            hit = np.abs(frequencies - harmonics / length) * self.n_steps < _PEAK_TOLERANCE
            # Two unrelated cycles are both harmonics of some long one, but its only ones.
            related = harmonic == 1 or 3 * hit.sum() > harmonics[hit].max(initial=0)
            if related and strongest in frequencies[hit] and shares[hit].sum() > 1.05 * best_share:
                best, best_share = float(length), shares[hit].sum()
        return best

    def _chance(self, length: float, shorter: list[float]) -> float:
        """How often noise would put this much power on the harmonics of a cycle."""
        harmonics = np.arange(1, min(int(length / 2), _MAX_HARMONICS) + 1) / length
        harmonics = harmonics[self._unexplained(harmonics, shorter)]
        if not len(harmonics):
            return 1.0
        excess = self.excess[np.rint(harmonics * 2 * (len(self.excess) - 1)).astype(int)]
        smooth = self._tail(excess[0], 1)
        return float(2 * min(smooth, self._tail(excess.mean(), len(excess))))

    def _unexplained(self, frequencies: Any, lengths: list[float]) -> Any:
        unexplained = np.full(np.shape(frequencies), True)
        for length in lengths:
            harmonic = np.rint(frequencies * length)
            # A cycle whose strength varies over a far longer one has sidebands.
            width = max(1 / self.n_steps, _SIDEBANDS / max(lengths) * (max(lengths) > 40 * length))
            near = np.abs(frequencies - harmonic / length) < width
            # If a cycle has few repeats, some high harmonic lies near any frequency.
            unexplained &= ~(near & ((harmonic <= _MAX_HARMONICS) | (self.n_steps > 8 * length)))
        return unexplained

    def _tail(self, excess: Any, n_frequencies: int) -> Any:
        freedom = 2 * n_frequencies * self.n_series
        return fdtrc(
            freedom, freedom * min(_background_bins(self.n_steps), self.n_steps / 4), excess
        )


def _background_bins(n_steps: int) -> int:
    """How many frequencies on each side of a peak show the noise around it."""
    return min(max(n_steps // 25, 8), 24)


def _recent_values(history: Panel) -> tuple[Floats, np.ndarray]:
    """The last steps of a sample of series, detrended, of unit norm and 0 where unobserved."""
    n_steps = int(min(np.max(history.last_time - history.first_time) + 1, _MAX_STEPS))
    n_targets = history.y.shape[1]
    n_chosen = min(history.n_series, max(_MAX_VALUES // (n_steps * n_targets), 1), 64)
    rows = []
    for series in np.linspace(0, history.n_series - 1, n_chosen).astype(int):
        one = history.shard(series, series + 1)
        for target in one.y.T:
            seen = np.flatnonzero(~np.isnan(target))
            if not len(seen):
                continue
            # A gap longer than the data would blur every peak, so use the fullest stretch.
            seen = max(
                np.split(seen, np.flatnonzero(np.diff(one.time[seen]) > len(seen)) + 1), key=len
            )
            age = np.rint(one.time[seen][-1] - one.time[seen]).astype(np.int64)
            age, values = age[age < n_steps], target[seen][age < n_steps]
            if len(values) >= _MIN_STEPS and (residual := _detrended(age, values)) is not None:
                rows.append((age, residual))
    width = max((age[0] + 1 for age, _ in rows), default=0)
    grid, observed = np.zeros((len(rows), width)), np.zeros((len(rows), width), bool)
    for row, (age, residual) in enumerate(rows):
        grid[row, age], observed[row, age] = residual, True
    return grid, observed


def _detrended(time: np.ndarray, values: Floats) -> Floats | None:
    """None if nothing but a straight line is there."""
    ranked = np.sort(values)
    trim = 1 + len(values) // 100
    low, high = ranked[trim], ranked[-1 - trim]
    if low == high:
        return None
    values = np.clip((values - low) / (high - low), -0.5, 1.5)
    time = time - time.mean()
    residual = values - values.mean() - time * (time @ values) / (time @ time)
    norm = np.linalg.norm(residual)
    return residual / norm if norm > 1e-5 * np.sqrt(len(values)) else None
