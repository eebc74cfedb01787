"""A trained network as saved values, and the windows of rows that it reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from skreservoir._forecasting.panel import Panel, bounds_of, ranges
from skreservoir._neural_ode.profiles import Profiles, scaled_targets
from skreservoir._ode.architecture import Architecture, Windows
from skreservoir._ode.settings import Evaluations, Schedule, Solver
from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

if TYPE_CHECKING:
    from skreservoir._ode.latent import Predictor

_CONTEXT_LENGTH = 128
_N_DRAWS = 6


@record("ode_network")
class Network:
    """`window` is the network's unit of time, in steps.

    A correction adds to the linear forecast. Any other network forecasts the series itself.
    """

    architecture: Architecture
    weights: dict[str, np.ndarray]
    solver: Solver
    window: float
    is_correction: bool

    def predictor(self) -> Predictor:
        from skreservoir._ode.latent import Predictor

        return Predictor(self.architecture, self.weights, self.solver)

    def mean(self, windows: Windows) -> Floats:
        return self.predictor().decoded(windows).mean(axis=0)

    def draws(self, windows: Windows, rng: np.random.Generator) -> Floats:
        """Sampled trajectories of all members, of shape (n_draws, n_rows, n_targets)."""
        shape = _N_DRAWS // 2, self.architecture.n_members, 1, self.architecture.latent_dim
        scores, predictor = rng.standard_normal(shape), self.predictor()
        return np.vstack([predictor.decoded(windows, draw) for draw in (*scores, *-scores)])

    def velocity(self, states: Floats) -> Floats:
        """The first member's, per step."""
        return self.predictor().velocity(states)[0] / self.window


@dataclass
class Training:
    """How to train a network, and afterwards how it went."""

    schedule: Schedule
    batch_size: int
    device: str
    rng: np.random.Generator
    earlier: Network | None
    evaluations: Evaluations = field(default_factory=Evaluations)
    loss_curve: list[float] = field(default_factory=list)
    held_out_curve: list[float] = field(default_factory=list)

    def run(self, blank: Network, windows: Windows, held_out: Windows | None) -> Network:
        from skreservoir._ode.latent import train_network

        start = blank.architecture.first_weights(windows, self.rng)
        if self.earlier is not None:
            if _shapes(self.earlier.weights) != _shapes(start):
                raise ValueError(
                    "warm_start needs the sizes, targets and regressors of the earlier fit. "
                    "Set warm_start=False to start again."
                )
            start = self.earlier.weights
        trained = train_network(
            blank.architecture,
            start,
            blank.solver,
            windows,
            held_out,
            self.schedule,
            self.batch_size,
            self.device,
            self.rng,
            self.evaluations,
        )
        self.loss_curve, self.held_out_curve = trained.loss_curve, trained.held_out_curve
        return replace(blank, weights=trained.weights)


def _shapes(weights: dict[str, np.ndarray]) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.items()}


def thinned(panel: Panel, starts: Ints, stops: Ints, most: int) -> Panel:
    """A series for each range of rows, with at most `most` of them, evenly spaced."""
    counts = np.minimum(stops - starts, most)
    stride = np.repeat((stops - starts - 1) / np.maximum(counts - 1, 1), counts)
    places = ranges(np.zeros(len(counts), np.int64), counts)
    rows = np.repeat(starts, counts) + np.rint(places * stride).astype(np.int64)
    return Panel(bounds_of(counts), panel.time[rows], panel.y[rows], panel.X[rows])


def context_of(
    known: Panel,
    starts: Ints,
    stops: Ints,
    profiles: list[Profiles],
    origins: Floats,
    window: float,
) -> Floats:
    """Ranges of rows as `Windows.context`. The row nearest to the origin comes last."""
    rows = thinned(known, starts, stops, _CONTEXT_LENGTH)
    rows = replace(rows, y=scaled_targets(profiles, rows))
    time, seen = (rows.time - origins[rows.series]) / window, ~np.isnan(rows.y)
    inputs = np.column_stack([np.ones(len(time)), time, np.nan_to_num(rows.y), seen, rows.X])
    order = np.lexsort((-np.abs(time), rows.series))
    context = np.zeros((len(starts), rows.lengths.max(), inputs.shape[1]))
    context[rows.series, ranges(-rows.lengths, rows.lengths)] = inputs[order]
    return context


def spaced(count: int, most: int) -> Ints:
    """At most `most` positions below `count`, spread in a way that locks on to no season."""
    if count <= most:
        return np.arange(count)
    jitter = np.arange(most) * (np.sqrt(5) - 1) / 2 % 1
    return np.unique(((np.arange(most) + jitter) * count / most).astype(np.int64))
