"""The linear part of the dynamics: which coordinates it has, and how each is observed."""

from __future__ import annotations

import numpy as np
from scipy.linalg import block_diag

from skreservoir._saving.records import record
from skreservoir._typing import Bools, Floats, Ints

_ROUGH_TIMES = ((1.5, 6.0), (25.0, 150.0))
_SMOOTH_TIMES = (2.0, 5.0, 15.0, 40.0, 150.0, 600.0)
SEASON_HARMONICS = 24
_MOST_HARMONICS = 60
_FOUND_HARMONICS = 5
_OWN_HARMONICS = 3


@record("ode_linear_system")
class System:
    """Coordinates in order: damped pairs, level, slope, bend, cosines, sines, and gains.

    The gains are those of the shared forcing, of a series' own cycle, and of the regressors.

    Attributes
    ----------
    blocks : ndarray of shape (n_pairs, 3)
        Two damping rates and an angular frequency for each pair.
    frequencies : ndarray of shape (n_harmonics,)
        In radians per step.
    is_seasonal : ndarray of shape (n_harmonics,)
        Whether a harmonic follows the local clock, or elapsed time.
    periods : tuple of float
        The cycles that these are harmonics of.
    n_forced : int
        The parts of the shared forcing, each with a gain.
    n_own : int
        The harmonics of each series' own cycle.
    groups : ndarray of shape (2 * n_coordinates + 1,)
        Which log variance gives each coordinate's prior, each one's process noise, and the noise.
    initial, ceiling : ndarray of shape (n_groups,)
        The log variances that are expected of a standardised series, and the most that they may be.
    """

    blocks: Floats
    frequencies: Floats
    is_seasonal: Bools
    periods: tuple[float, ...]
    n_forced: int
    n_own: int
    groups: Ints
    initial: Floats
    ceiling: Floats

    @property
    def size(self) -> int:
        return len(self.groups) // 2

    @property
    def level(self) -> int:
        """The position of the level. The slope and the bend follow it."""
        return 2 * len(self.blocks)

    @property
    def cosines(self) -> slice:
        return slice(self.level + 3, self.level + 3 + len(self.frequencies))

    @property
    def sines(self) -> slice:
        return slice(self.cosines.stop, self.cosines.stop + len(self.frequencies))

    @property
    def forcing(self) -> slice:
        return slice(self.sines.stop, self.sines.stop + self.n_forced)

    @property
    def owners(self) -> Floats:
        """The period of each harmonic: the shortest, if several have it."""
        periods = np.sort(self.periods)
        orders = self.frequencies[:, None] * periods / (2 * np.pi)
        is_harmonic = np.isclose(orders, np.maximum(np.rint(orders), 1))
        return periods[is_harmonic.argmax(axis=1)] if len(periods) else periods

    @property
    def membership(self) -> Floats:
        """A matrix that sums something of each variance over its group."""
        return np.eye(len(self.initial))[self.groups]

    def phases(self, time: Floats, wall_time: Floats) -> Floats:
        return np.where(self.is_seasonal, wall_time[:, None], time[:, None]) * self.frequencies

    def basis(
        self, trend: Floats, waves: Floats, forced: Floats, own_phase: Floats, regressors: Floats
    ) -> Floats:
        """What each coordinate adds to y, of shape (n_rows, n_coordinates).

        `waves` are the cosines and sines of the phases. `own_phase` is NaN for a series with no
        cycle of its own.
        """
        basis = np.empty((len(trend), self.size))
        basis[:, : self.level + 1] = 1.0
        basis[:, 1 : self.level : 2] = self.blocks[:, 2] == 0
        basis[:, self.level + 1 : self.level + 3] = trend
        basis[:, self.cosines.start : self.sines.stop] = waves
        own = own_phase[:, None] * np.arange(1, self.n_own + 1)
        own = np.nan_to_num(np.hstack([np.cos(own), np.sin(own)]))
        gains = np.column_stack([forced, own, regressors])
        basis[:, self.sines.stop :] = gains[:, : self.size - self.sines.stop]
        return basis

    def variances(self, log_variances: Floats) -> tuple[Floats, Floats, Floats]:
        """Each series' prior variances, process noises and observation noise."""
        variances = np.exp(log_variances)[:, self.groups]
        prior, process_noise = variances[:, : self.size], variances[:, self.size : -1]
        # The trend's shape is fixed, and a damped pair has no process noise.
        process_noise = process_noise * (np.arange(self.size) >= self.level)
        process_noise[:, self.level + 1 : self.level + 3] = 0
        return np.ascontiguousarray(prior), np.ascontiguousarray(process_noise), variances[:, -1]

    def turned(self, states: Floats, phases: Floats) -> Floats:
        """States with each cycle as a point on its circle, in place of two fixed amplitudes."""
        states = states.copy()
        turned = (states[:, self.cosines] - 1j * states[:, self.sines]) * np.exp(1j * phases)
        states[:, self.cosines], states[:, self.sines] = turned.real, turned.imag
        return states

    def matrix(self) -> Floats:
        """A in ``dz/dt = A z``, for turned states whose slope is per step."""
        pairs = [[[-a, w], [-w, -b]] for a, b, w in self.blocks]
        A = block_diag(*pairs, np.zeros((self.size - self.level,) * 2))
        A[self.level, self.level + 1] = 1.0
        A[self.cosines, self.sines] = -np.diag(self.frequencies)
        A[self.sines, self.cosines] = np.diag(self.frequencies)
        return A

    def names(self) -> list[str]:
        periods = [f"{2 * np.pi / frequency:.4g}" for frequency in self.frequencies]
        return [
            *(f"transient {i}" for i in range(self.level)),
            "level",
            "slope",
            "bend",
            *(f"cycle {period} {part}" for part in ("cos", "sin") for period in periods),
            *(f"gain {i}" for i in range(self.size - self.sines.stop)),
        ]


def build_system(
    seasons: tuple[float, ...],
    cycles: tuple[float, ...],
    stochastic: float | None,
    own_cycles: bool,
    n_forced: int,
    n_regressors: int,
    span: float,
    n_rows: int,
    weights: dict[float, float],
) -> System:
    """A system for series of about `n_rows` rows over `span` steps.

    `seasons` follow the local clock and `cycles` elapsed time. `stochastic` is the period of a
    stochastic cycle, and with `own_cycles` each series may have one more of its own.
    `weights` under 1 hold down the amplitude of some periods.
    """
    initial: dict[str, float] = {}
    ceiling: dict[str, float] = {}

    def group(name: str, variance: float, weight: float = 1.0) -> int:
        initial.setdefault(name, np.log(weight * variance))
        ceiling[name] = initial[name] - np.log1p(-weight) if weight < 1 else np.inf
        return list(initial).index(name)

    blocks, priors = [], []
    for times in _ROUGH_TIMES:
        if times[0] < max(span, 2):
            blocks.append((1 / times[0], 1 / times[1], 0.0))
            priors += [group(f"rough {time}", 0.05) for time in times]
    for time in _SMOOTH_TIMES:
        if time < span:
            blocks.append((0.0, 2 / time, 1 / time))
            priors += [group(f"smooth {time}", 0.02)] * 2
    if stochastic:
        blocks.append((0.0, 1 / stochastic, 2 * np.pi / stochastic))
        priors += [group("stochastic cycle", 0.1)] * 2
    level_noise = group("level process noise", 0.05 / max(span, 20))
    priors += [group("level", 1.0), group("slope", 0.1), group("bend", 1e-3)]
    process_noises = [level_noise] * len(priors)

    harmonics = _harmonics(seasons, cycles, n_rows)
    for period, order in 2 * harmonics:
        octave = int(order - 1).bit_length()
        share, weight = 1 / 4**octave, weights.get(period, 1) ** 2
        priors.append(group(f"cycle {period} {octave}", 0.1 * share, weight))
        noise = 1e-4 * share / max(period, 5)
        process_noises.append(group(f"process noise {period} {octave}", noise, weight))
    for part in range(n_forced):
        priors.append(group(f"forcing {part}", 0.1))
        process_noises.append(group(f"forcing process noise {part}", 1e-3 / max(span, 20)))
    n_own = _OWN_HARMONICS * own_cycles
    for order in 2 * [*range(1, n_own + 1)]:
        priors.append(group(f"own {order}", 0.3 / order**3))
        process_noises.append(group(f"own process noise {order}", 1e-5 / order**3))
    for column in range(n_regressors):
        priors.append(group(f"gain {column}", 0.1 / n_regressors))
        process_noises.append(group(f"gain process noise {column}", 1e-5 / n_regressors))
    return System(
        np.array(blocks),
        np.array([2 * np.pi * order / period for period, order in harmonics]),
        np.array([period in seasons for period, _ in harmonics], dtype=bool),
        seasons + cycles,
        n_forced,
        n_own,
        np.array([*priors, *process_noises, group("noise", 0.2)]),
        np.array(list(initial.values())),
        np.array(list(ceiling.values())),
    )


def _harmonics(
    seasons: tuple[float, ...], cycles: tuple[float, ...], n_rows: int
) -> list[tuple[float, int]]:
    """The period and order of each harmonic, without those that two cycles share."""
    counts = dict.fromkeys(cycles, _FOUND_HARMONICS)
    for shorter, period in zip((np.inf, *seasons), seasons, strict=False):
        # A week of days needs sharp edges, and a year of days does not.
        counts[period] = int(min(period / 2, SEASON_HARMONICS if period < 8 * shorter else 6))
    seen: dict[float, tuple[float, int]] = {}
    for period, count in sorted(counts.items()):
        for order in range(1, max(count, 1) + 1):
            seen.setdefault(round(order / period, 9), (period, order))
    lowest_first = sorted(seen.values(), key=lambda harmonic: harmonic[1])
    return sorted(lowest_first[: min(_MOST_HARMONICS, max(n_rows // 2, 3))])
