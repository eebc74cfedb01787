"""Seasonal profiles, each harmonic shrunk by how far it stands above the noise."""

from __future__ import annotations

from functools import cache

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._data.selection import mean_by_time
from skreservoir._echo_state.forecaster.direct.windows import TINY, Windows
from skreservoir._features.seasons import Cycle, Seasons
from skreservoir._typing import Floats

# A window has no profile of its own until it holds so many turns of the cycle.
_MIN_REPEATS = 1.5
# Residuals are clipped at this many times their mean size.
_CLIP = 3.0
# A harmonic is dropped unless its power is this many times that of the noise.
_DOUBT, _DOUBT_OF_SLOW = 1.8, 1.5
# The share of a harmonic's evidence that is the mean over all harmonics.
_POOLING = 0.3
# The prior precision of a window's multiple of the panel's profile, whose prior mean is 1.
_WEIGHT_OF_SHARED = 4.0
_SHOCKS_IN_SHARED = 0.5
_MIN_SERIES = 5


def without_seasons(
    windows: Windows, values: Floats, cycles: list[Cycle], shared: tuple[Floats, ...]
) -> tuple[Floats, list[Floats], Floats]:
    """What is left, each cycle's part of every row, and the parameters fitted to each window."""
    parts, n_fitted = [], np.ones(len(windows.count))
    for rank, cycle in enumerate(cycles):
        profiles, n_parameters = _profiles(cycle, windows, values, shared[rank] if shared else None)
        parts.append(_by_row(cycle, windows, profiles))
        values, n_fitted = values - parts[-1], n_fitted + n_parameters
    return values, parts, n_fitted


def pooled_profiles(panel: Panel, values: Floats, seasons: Seasons) -> tuple[Floats, ...]:
    """The profiles of the mean of a panel's series, or nothing for a few series."""
    if panel.n_series < _MIN_SERIES or not seasons.lengths:
        return ()
    windows = Windows(panel, panel.lengths, np.zeros(panel.n_series, bool)).with_y(values)
    rest = np.where(windows.known, windows.detrended(values, round(seasons.lengths[-1])), np.nan)
    mean = mean_by_time(panel, rest[:, None], 4 * int(panel.lengths.max()))
    windows, values, shared = Windows(mean, mean.lengths, np.zeros(1, bool)), mean.y[:, 0], []
    for cycle in seasons.at(mean.time):
        profiles, _ = _profiles(cycle, windows, values, None)
        values = values - _by_row(cycle, windows, profiles)
        shared.append(profiles[0])
    return tuple(shared)


def _profiles(
    cycle: Cycle, windows: Windows, values: Floats, shared: Floats | None
) -> tuple[Floats, Floats]:
    """Each window's profile, from the rows before its cut, and how many parameters it took.

    The shapes are (n_windows, n_bins) and (n_windows,).
    """
    usable = (windows.count >= _MIN_REPEATS * cycle.length)[:, None]
    shared = np.zeros(cycle.n_bins) if shared is None else shared
    if not usable.any():
        return np.tile(shared, (len(usable), 1)), np.zeros(len(usable))
    spectrum, noise = _spectrum(cycle, windows, values)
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
    doubt = _DOUBT if cycle.evolving or shared.any() else _DOUBT_OF_SLOW
    kept = 1 - doubt / np.maximum(ratios, doubt)
    kept *= usable
    own = np.fft.irfft(np.pad(kept * spectrum, ((0, 0), (1, 0))), cycle.n_bins)
    if not cycle.evolving:
        # Over so few repeats, part of the panel's profile is shocks that its series shared.
        taken = np.minimum(loading[:, None] ** 2 * precision, 1)
        kept = np.maximum(kept, _SHOCKS_IN_SHARED * taken)
    return own + loading[:, None] * shared, (cycle.n_bins - 1) * kept.mean(axis=1)


def _by_row(cycle: Cycle, windows: Windows, profiles: Floats) -> Floats:
    cells = windows.owner * cycle.n_bins + cycle.bins
    if cycle.between is None:
        return profiles.ravel()[cells]
    slopes = (np.roll(profiles, -1, axis=1) - np.roll(profiles, 1, axis=1)) / 2
    return profiles.ravel()[cells] + cycle.between * slopes.ravel()[cells]


def _spectrum(cycle: Cycle, windows: Windows, values: Floats) -> tuple[np.ndarray, Floats]:
    """The harmonics of each window's robust means by bin, and the power of noise on them."""
    cells, n_cells = windows.owner * cycle.n_bins + cycle.bins, len(windows.count) * cycle.n_bins
    counts = np.maximum(np.bincount(cells, windows.known, n_cells), 1)

    def means_of(rows: Floats) -> Floats:
        return np.bincount(cells, rows, n_cells) / counts

    def harmonics(means: Floats) -> np.ndarray:
        return np.fft.rfft(means.reshape(-1, cycle.n_bins))[:, 1:]

    means = means_of(windows.detrended(values, round(cycle.length)))
    rest = windows.detrended(values - means[cells], round(cycle.length))
    limit = _CLIP * windows.total(np.abs(rest)) / windows.count
    limit = windows.panel.by_row(np.where(windows.intermittent, np.inf, limit))
    rest = np.clip(rest, -limit, limit)
    noise = _noise(cycle, windows, rest)
    if cycle.turn is not None:
        # Few repeats hide slow noise from that model, but their differences show it.
        contrast = harmonics(means_of(rest * (1 - 2 * (cycle.turn & 1))))
        repeated = np.clip(windows.n_known / cycle.length - 1, 0.5, 1)[:, None]
        noise = np.maximum(noise, _smoothed(np.abs(contrast) ** 2 / repeated))
    return harmonics(means + means_of(rest)), noise


def _noise(cycle: Cycle, windows: Windows, rest: Floats) -> Floats:
    """The power that autoregressive noise like `rest` would put on each harmonic."""
    squares = windows.total(rest**2) + TINY**2
    # The last row of a window is past its cut, or is followed by an unrelated one.
    products = np.append(rest[:-1] * rest[1:], 0.0)
    products[windows.panel.bounds[1:] - 1] = 0
    memory = np.clip(windows.total(products) / squares, -0.5, 0.95)[:, None]
    variance = squares / np.maximum(windows.count - cycle.n_bins, 1)
    angles = 2 * np.pi * np.arange(1, cycle.n_bins // 2 + 1) / cycle.length
    shape = (1 - memory**2) / (1 + memory**2 - 2 * memory * np.cos(angles))
    return shape * (variance * cycle.n_bins**2 / windows.count)[:, None]


def _smoothed(power: Floats) -> Floats:
    return power @ _neighbours(power.shape[1])


@cache
def _neighbours(n_harmonics: int) -> Floats:
    """Weights that average a harmonic with others, more widely the higher it is."""
    harmonics = np.arange(1, n_harmonics + 1)
    weights = np.exp(-np.abs(harmonics[:, None] - harmonics) / np.maximum(1, harmonics / 3))
    return weights / weights.sum(axis=0)
