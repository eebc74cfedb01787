"""A trained network as saved values, and the windows of rows that it reads."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from skreservoir._data.panel import Panel, ranges
from skreservoir._data.selection import thinned
from skreservoir._latent_ode.profiles import Profiles, scaled_targets
from skreservoir._ode_parameters import warn_of_divergence
from skreservoir._saving.records import record
from skreservoir._torch.architecture import Architecture, Segments, Sizes
from skreservoir._torch.settings import Evaluations, Schedule, Solver
from skreservoir._typing import Floats, Ints

if TYPE_CHECKING:
    from skreservoir._torch.latent import Predictor

_CONTEXT_LENGTH = 128
_N_DRAWS = 6

# Building the modules takes longer than a small forecast. They are kept out of the saved values.
_predictors: WeakKeyDictionary[TrainedNetwork, Predictor] = WeakKeyDictionary()


@record("ode_network")
class TrainedNetwork:
    """`window` is the network's unit of time, in steps.

    `weights` is the module's `state_dict`. Before training it is empty, and `sizes` is None.
    """

    architecture: Architecture
    weights: dict[str, np.ndarray]
    solver: Solver
    window: float
    sizes: Sizes | None = None

    @property
    def log_noise(self) -> Floats:
        """At a window's origin and its growth in a window, of shape (n_members, 2, n_targets)."""
        return self.weights["log_noise"]

    def predictor(self) -> Predictor:
        from skreservoir._torch.latent import Predictor

        if self not in _predictors:
            assert self.sizes is not None
            _predictors[self] = Predictor(self.architecture, self.sizes, self.solver, self.weights)
        return _predictors[self]

    def mean(self, windows: Segments) -> Floats:
        return self.predictor().decoded(windows).mean(axis=0)

    def draws(self, windows: Segments, rng: np.random.Generator) -> Floats:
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
    earlier: TrainedNetwork | None
    evaluations: Evaluations = field(default_factory=Evaluations)
    loss_curve: list[float] = field(default_factory=list)
    held_out_curve: list[float] = field(default_factory=list)

    def run(
        self, blank: TrainedNetwork, windows: Segments, held_out: Segments | None
    ) -> TrainedNetwork:
        from skreservoir._torch.latent import LatentODE, train_network
        from skreservoir._torch.tensors import load_arrays

        sizes = windows.sizes
        network = LatentODE(blank.architecture, sizes, blank.solver, self.rng, self.evaluations)
        if self.earlier is not None:
            try:
                load_arrays(network, self.earlier.weights)
            except RuntimeError as mismatch:
                raise ValueError(
                    "warm_start needs the sizes, targets and regressors of the earlier fit. "
                    "Set warm_start=False to start again."
                ) from mismatch
        trained = train_network(
            network, windows, held_out, self.schedule, self.batch_size, self.device, self.rng
        )
        if trained.diverged:
            warn_of_divergence()
        self.loss_curve, self.held_out_curve = trained.loss_curve, trained.held_out_curve
        return replace(blank, weights=trained.weights, sizes=sizes)


def context_of(
    known: Panel,
    starts: Ints,
    stops: Ints,
    profiles: list[Profiles],
    origins: Floats,
    window: float,
) -> Floats:
    """Ranges of rows as `Segments.context`. The row nearest to the origin comes last."""
    rows = thinned(known, starts, stops, _CONTEXT_LENGTH)
    rows = replace(rows, y=scaled_targets(profiles, rows))
    time, seen = (rows.time - origins[rows.series]) / window, ~np.isnan(rows.y)
    inputs = np.column_stack([np.ones(len(time)), time, np.nan_to_num(rows.y), seen, rows.X])
    order = np.lexsort((-np.abs(time), rows.series))
    context = np.zeros((len(starts), rows.lengths.max(), inputs.shape[1]))
    context[rows.series, ranges(-rows.lengths, rows.lengths)] = inputs[order]
    return context
