"""Choosing the form of the field by its evidence, from the simplest up."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.selection import rows_up_to
from skreservoir._latent_ode.field.layout import MOST_WEIGHTS
from skreservoir._latent_ode.field.nodes import Nodes
from skreservoir._latent_ode.field.smoothing import FieldSystem, smoothed
from skreservoir._latent_ode.field.structures import Builder
from skreservoir._latent_ode.field.training import Candidate, Trainer
from skreservoir._torch.field_spec import OwnModule

_STEPS, _FEW_STEPS = 25, 8
_ROUGH_STEPS = 4
"""A field that is far from the data would use the exact gradient to grow steep, and not right."""

_SMOOTH_SHARE, _SMOOTH_COUNT = 0.04, 150
"""The share and number of values that process noise absorbs by chance, when the field is right."""

_ODDS, _ODDS_PER_VALUE, _MOST_ODDS = 4.0, 0.005, 54.0
"""The log evidence by which a richer form must win: more than a few further steps might gain."""

_HIGHEST_ORDER, _FEW_COORDINATES = 3, 6
_FIRST_UNITS, _FEWEST_UNITS_EACH = 60, 10
_VALUES_PER_WEIGHT = 4
_MOST_WORK = 2.5e10
"""Values times weights squared: a step of about a second."""

_FASTEST, _FINEST_STEP = 1.0, 1 / 8
"""The rate times the step, past which the solver's error shows; and how far the step is cut."""

_ADAM_ROUNDS = 3
_LOOSENING = 100.0
"""The factor on the process noise for a module's second try."""


@dataclass
class Search:
    """Keeps the best of the candidates that it trains. It `adapts` a step that is not given."""

    builder: Builder
    trainer: Trainer
    adapts: bool
    rng: np.random.Generator
    found: Candidate | None = None

    @property
    def best(self) -> Candidate:
        assert self.found is not None
        return self.found

    def choose_form(self, most_coordinates: int | None, n_units: int | None) -> None:
        """More coordinates, units or an own effect, while some motion is left unexplained."""
        builder, n, winners = self.builder, self.builder.n_visible, []
        count = n_units or min(_FIRST_UNITS, self._room())
        has_units = n_units or count >= min(_FEWEST_UNITS_EACH * n, _FIRST_UNITS)
        highest = min((most_coordinates or max(2 * n, _FEW_COORDINATES)) // n, _HIGHEST_ORDER)
        for order in range(1, highest + 1):
            linear = self._tried(builder.linear(order), races=False)
            if has_units and linear.loss < np.inf:
                self._tried(builder.with_units(linear, count, self.rng), n_rough=_ROUGH_STEPS)
            has_doses = len(builder.inputs.doses) > 0
            if order == 2 and (builder.inputs.has_runs or has_doses) and self._may_gain():
                self._tried(builder.linear(order, has_levels=True), races=not has_doses)
            winners.append(self.best)
            # One target may need two more coordinates before it gains, as an oral dose does.
            if not self._may_gain() or (n > 1 and self.best.system.field.size < order * n):
                break
        # What a higher order has gained may be the mark of an own effect in the first.
        for shared in dict.fromkeys([winners[0], self.best] * builder.inputs.has_runs):
            spec = shared.system.field
            fits = spec.size != most_coordinates and 2 * len(spec.weights) <= MOST_WEIGHTS
            if fits and self._may_gain() and shared.loss < np.inf and not spec.has_own_effect:
                self._tried(builder.with_own_effect(shared))

    def fit_module(self, own: OwnModule) -> None:
        """A module with many parameters is trained by Adam, between passes of the smoother."""
        first, trainer = self.builder.linear(1, own=own), self.trainer
        for _ in range(_ADAM_ROUNDS * own.needs_adam):
            first = trainer.descended(trainer.trained(first, _FEW_STEPS), _ADAM_ROUNDS, self.rng)
        best = self._tried(first, 2 * _STEPS, n_rough=_ROUGH_STEPS)
        if own.n_weights and (best.system.field.is_unmoved or self._is_rough()):
            # Parameters far from their values need a path that all but ignores the field at first.
            loose = replace(first.system, process_noise=_LOOSENING * first.system.process_noise)
            self._tried(replace(first, system=loose), 2 * _STEPS, False, 2 * _ROUGH_STEPS)

    def resume(self, system: FieldSystem) -> None:
        """Go on from `system`, which was learned from other rows."""
        from skreservoir._torch.solve import SolverError

        nodes, flow = Nodes.of(self.builder.knots, system.step), self.trainer.flow(system)
        try:
            batches = map(nodes.shard, nodes.batches(system.field.size**2))
            found = [
                (s.path, s.outlier_variance, s.volatility)
                for s in (smoothed(system, flow, b) for b in batches)
            ]
        except SolverError:
            self.found = Candidate.of(system, nodes, np.empty(0))
            return
        path, outliers, volatility = map(np.concatenate, zip(*found, strict=True))
        first = Candidate.of(system, nodes, path)
        self._tried(replace(first, outlier_variance=outliers, volatility=volatility))

    def refine(self, adds_units: bool) -> None:
        """What only many values can show: series that are rougher than others, and finer units."""
        if self.best.affordable_steps < _FEW_STEPS:
            return
        if self.builder.inputs.has_runs and self._is_rough():
            system = replace(self.best.system, has_volatility=True)
            self._tried(replace(self.best, system=system), _FEW_STEPS)
        while adds_units and self._is_rough() and (n_units := len(self.best.system.field.centers)):
            if (count := min(2 * n_units, self._room() - n_units)) < n_units / 2:
                break
            grown = self.builder.with_units(self.best, count, self.rng)
            if self._tried(grown, _FEW_STEPS) is not self.best:
                break

    def _room(self) -> int:
        """The most units."""
        n_values = np.isfinite(self.builder.knots.rows.y).sum()
        n_weights = min(MOST_WEIGHTS, n_values / _VALUES_PER_WEIGHT, np.sqrt(_MOST_WORK / n_values))
        n_copies = 1 + bool(self.found and self.found.system.field.has_own_effect)
        return int(n_weights / n_copies / self.builder.n_visible)

    def _may_gain(self) -> bool:
        """After a dose, what a form lacks passes for noise of the measurements."""
        return self._is_rough() or (len(self.builder.inputs.doses) > 0 and self.best.loss < np.inf)

    def _is_rough(self) -> bool:
        most = min(_SMOOTH_SHARE * self.best.n_values, _SMOOTH_COUNT)
        return self.best.absorbed > most and self.best.loss < np.inf

    def _tried(
        self, candidate: Candidate, n_steps: int = _STEPS, races: bool = True, n_rough: int = 0
    ) -> Candidate:
        """Trained, and again on a finer grid as long as the field is too fast for its step."""
        rival = self.found.loss if self.found and races else np.inf
        candidate = self.trainer.trained(candidate, n_steps, rival, n_rough)
        while self.adapts and candidate.loss < rival and self._is_too_fast(candidate):
            system = replace(candidate.system, step=candidate.system.step / 2)
            nodes, old = Nodes.of(self.builder.knots, system.step), candidate.nodes.grid
            path = candidate.path[rows_up_to(old, nodes.grid.series, nodes.grid.time) - 1]
            finer = replace(candidate, system=system, nodes=nodes, path=path)
            if (finer := self.trainer.trained(finer, n_steps)).loss == np.inf:
                break
            candidate = finer
        odds = min(_ODDS + _ODDS_PER_VALUE * candidate.n_values, _MOST_ODDS)
        if self.found is None or candidate.loss < self.found.loss - odds:
            self.found = candidate
        return candidate

    def _is_too_fast(self, candidate: Candidate) -> bool:
        system, some = candidate.system, slice(None, None, 1 + len(candidate.path) // 200)
        intervals = candidate.nodes.intervals.take(some)
        slopes = self.trainer.flow(system).by_state(intervals, candidate.path[some])
        rates = np.abs(np.linalg.eigvals(np.nan_to_num(slopes))).max(axis=1)
        return bool(system.step > _FINEST_STEP and np.quantile(rates, 0.9) > _FASTEST)
