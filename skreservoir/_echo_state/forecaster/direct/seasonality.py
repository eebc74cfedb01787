"""Seasonal profiles, each harmonic shrunk by how far it stands above the noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._echo_state.forecaster.direct.windows import TINY, Scale, Windows
from skreservoir._saving.records import record
from skreservoir._time.calendar import Calendar
from skreservoir._typing import Floats, Ints

_MAX_BINS = 2016
_BINS_OF_LONG_CYCLE = 365
_MONTH_BINS = 31
_DAYS_FROM_START_OF_MONTH = 20
_MIN_REPEATS = 1.5
_MIN_MONTHS = 6
_CLIP = 3.0
_DOUBT = 1.8
_DOUBT_OF_SLOW = 1.5
_POOLING = 0.3
_WEIGHT_OF_SHARED = 4.0
_SHOCKS_IN_SHARED = 0.5
_MIN_SERIES = 5

_MONTH_EVIDENCE = 2.2


@record("cycles")
class Seasonality:
    """The cycles of a model: `seasons` in steps and, for daily data, the month.

    `shared` is empty, or holds the panel's profile for each cycle, shortest first.
    """

    seasons: tuple[float, ...]
    calendar: Calendar
    shared: tuple[Floats, ...] = ()

    @property
    def first(self) -> int:
        """The shortest season in whole steps, or 1."""
        return round(self.seasons[0]) if self.seasons else 1

    def at(self, time: Floats) -> list[Cycle]:
        wall = self.calendar.wall_time(time) if self.seasons else time
        cycles = [Cycle.of_length(length, wall, i) for i, length in enumerate(self.seasons)]
        year = self.calendar.year
        if year and 200 < year < 367 and (position := self.calendar.month_position(time)):
            day, days_in_month = position
            # Late days are counted from the end of the month, where pay days keep their place.
            bins = day - 1 + (day > _DAYS_FROM_START_OF_MONTH) * (_MONTH_BINS - days_in_month)
            cycles.append(Cycle(year / 12, _MONTH_BINS, bins, is_month=True))
        cycles.sort(key=lambda cycle: cycle.length)
        if not self.shared:
            return cycles
        return [replace(cycle, shared=own) for cycle, own in zip(cycles, self.shared, strict=True)]

    def pooled(self, windows: Windows, effect: Floats) -> Seasonality:
        """With the profiles of the mean of a panel's series, after the `effect` of regressors."""
        time = windows.panel.time
        lengths = [cycle.length for cycle in self.at(time[:1])]
        if len(windows.count) < _MIN_SERIES or not lengths:
            return self
        rest = windows.detrended(Scale(windows, logged=False).values - effect, round(lengths[-1]))
        noise = windows.mean(rest**2) + TINY**2
        weights = windows.by_row((windows.zeros < 1) / (noise + np.median(noise))) * windows.known
        n_steps = int(min(np.ptp(time) + 1, 4 * windows.n_known.max()))
        first = time.max() + 1 - n_steps
        steps = np.maximum(time - first + 1, 0).astype(np.int64)
        sums, totals = (np.bincount(steps, terms)[1:] for terms in (weights * rest, weights))
        # Times that few series cover would bring in those series' noise.
        values = sums / np.where(totals > 0.25 * totals.max(), totals, np.nan)
        panel = Panel(
            np.array([0, n_steps]),
            first + np.arange(n_steps),
            values[:, None],
            np.empty((n_steps, 0)),
        )
        mean, shared = Windows(panel, np.array([n_steps])), []
        for cycle in self.at(panel.time):
            profiles, _ = cycle.profiles(mean, values)
            values = values - cycle.by_row(mean, profiles)
            shared.append(profiles[0])
        return replace(self, shared=tuple(shared))


@dataclass(frozen=True)
class Cycle:
    """Where some rows fall in a cycle.

    `between` is each row's distance from the middle of its bin, where steps and bins do not line
    up. `turn` counts repeats. An `evolving` cycle is also followed by the smoothers. Nobody asked
    for the month, so it is used only where it is beyond doubt.
    """

    length: float
    n_bins: int
    bins: Ints
    between: Floats | None = None
    turn: Ints | None = None
    evolving: bool = False
    is_month: bool = False
    shared: Floats | None = None

    @classmethod
    def of_length(cls, length: float, time: Floats, rank: int) -> Cycle:
        n_bins = max(round(length), 2) if length <= _MAX_BINS else _BINS_OF_LONG_CYCLE
        position = time * (n_bins / length)
        nearest = np.floor(position + 0.5)
        turn, bins = np.divmod(nearest.astype(np.int64), n_bins)
        if n_bins == length:
            return cls(length, n_bins, bins, evolving=rank < 2)
        return cls(length, n_bins, bins, position - nearest, turn, rank == 0 and length < 60)

    def profiles(self, windows: Windows, values: Floats) -> tuple[Floats, Floats]:
        """Each window's profile, from the rows before its cut, and how many parameters it took.

        The shapes are (n_windows, n_bins) and (n_windows,).
        """
        repeats = _MIN_MONTHS if self.is_month else _MIN_REPEATS
        usable = (windows.count >= repeats * self.length)[:, None]
        shared = np.zeros(self.n_bins) if self.shared is None else self.shared
        if not usable.any():
            return np.tile(shared, (len(usable), 1)), np.zeros(len(usable))
        spectrum, noise = self._spectrum(windows, values)
        common = np.fft.rfft(shared)[1:]
        agreement = usable * (spectrum * common.conj()).real / noise
        precision = usable * np.abs(common) ** 2 / noise
        loading = (agreement.sum(axis=1) + _WEIGHT_OF_SHARED) / (
            precision.sum(axis=1) + _WEIGHT_OF_SHARED
        )
        spectrum -= loading[:, None] * common

        ratios = np.minimum(np.abs(spectrum) ** 2 / noise, 1e12)
        overall = ratios.mean(axis=1, keepdims=True)
        ratios = (1 - _POOLING) * _smoothed(ratios) + _POOLING * overall
        doubt = _DOUBT if self.evolving or shared.any() else _DOUBT_OF_SLOW
        kept = 1 - doubt / np.maximum(ratios, doubt)
        kept *= usable & (overall >= _MONTH_EVIDENCE * self.is_month)
        own = np.fft.irfft(np.pad(kept * spectrum, ((0, 0), (1, 0))), self.n_bins)
        if not self.evolving:
            # Over so few repeats, part of the panel's profile is shocks that its series shared.
            taken = np.minimum(loading[:, None] ** 2 * precision, 1)
            kept = np.maximum(kept, _SHOCKS_IN_SHARED * taken)
        return own + loading[:, None] * shared, (self.n_bins - 1) * kept.mean(axis=1)

    def by_row(self, windows: Windows, profiles: Floats) -> Floats:
        cells = windows.owner * self.n_bins + self.bins
        if self.between is None:
            return profiles.ravel()[cells]
        slopes = (np.roll(profiles, -1, axis=1) - np.roll(profiles, 1, axis=1)) / 2
        return profiles.ravel()[cells] + self.between * slopes.ravel()[cells]

    def _spectrum(self, windows: Windows, values: Floats) -> tuple[np.ndarray, Floats]:
        """The harmonics of each window's robust means by bin, and the power of noise on them."""
        cells, n_cells = windows.owner * self.n_bins + self.bins, len(windows.count) * self.n_bins
        counts = np.maximum(np.bincount(cells, windows.known, n_cells), 1)

        def means_of(rows: Floats) -> Floats:
            return np.bincount(cells, rows, n_cells) / counts

        def harmonics(means: Floats) -> np.ndarray:
            return np.fft.rfft(means.reshape(-1, self.n_bins))[:, 1:]

        means = means_of(windows.detrended(values, round(self.length)))
        rest = windows.detrended(values - means[cells], round(self.length))
        limit = _CLIP * windows.total(np.abs(rest)) / windows.count
        limit = windows.by_row(np.where(windows.intermittent, np.inf, limit))
        rest = np.clip(rest, -limit, limit)
        noise = self._noise(windows, rest)
        if self.turn is not None:
            # Few repeats hide slow noise from that model, but their differences show it.
            contrast = harmonics(means_of(rest * (1 - 2 * (self.turn & 1))))
            repeated = np.clip(windows.n_known / self.length - 1, 0.5, 1)[:, None]
            noise = np.maximum(noise, _smoothed(np.abs(contrast) ** 2 / repeated))
        return harmonics(means + means_of(rest)), noise

    def _noise(self, windows: Windows, rest: Floats) -> Floats:
        """The power that autoregressive noise like `rest` would put on each harmonic."""
        squares = windows.total(rest**2) + TINY**2
        # The last row of a window is past its cut, or is followed by an unrelated one.
        products = np.append(rest[:-1] * rest[1:], 0.0)
        products[windows.panel.bounds[1:] - 1] = 0
        memory = np.clip(windows.total(products) / squares, -0.5, 0.95)[:, None]
        variance = squares / np.maximum(windows.count - self.n_bins, 1)
        angles = 2 * np.pi * np.arange(1, self.n_bins // 2 + 1) / self.length
        shape = (1 - memory**2) / (1 + memory**2 - 2 * memory * np.cos(angles))
        return shape * (variance * self.n_bins**2 / windows.count)[:, None]


def _smoothed(power: Floats) -> Floats:
    return power @ _neighbours(power.shape[1])


@cache
def _neighbours(n_harmonics: int) -> Floats:
    """Weights that average a harmonic with others, more widely the higher it is."""
    harmonics = np.arange(1, n_harmonics + 1)
    weights = np.exp(-np.abs(harmonics[:, None] - harmonics) / np.maximum(1, harmonics / 3))
    return weights / weights.sum(axis=0)
