"""A learned field as the base forecaster sees it: in the user's units, and calibrated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from skreservoir._data.history import Changes
from skreservoir._data.panel import Panel
from skreservoir._features.scaling import Scaling, from_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._forecasting.paths import Shocks
from skreservoir._latent_ode.field.encoding import FieldInputs
from skreservoir._latent_ode.field.queries import QueryPosterior, pieces
from skreservoir._latent_ode.field.smoothing import FieldSystem, smoothed
from skreservoir._saving.records import record
from skreservoir._torch.field_spec import Intervals
from skreservoir._torch.settings import Solver
from skreservoir._typing import Floats

if TYPE_CHECKING:
    from skreservoir._torch.flow import Flow


@record("ode_field_model")
class FieldModel:
    """It keeps nothing of any one series: each query smooths the rows that the history has then.

    Attributes
    ----------
    weight_draws : ndarray of shape (n_weights, n_draws)
        Departures of the weights, drawn from their posterior.
    calibrations : tuple of Calibration
        One for each target.
    """

    system: FieldSystem
    inputs: FieldInputs
    solver: Solver
    weight_draws: Floats
    calibrations: tuple[Calibration, ...]

    @property
    def shares_units(self) -> bool:
        return self.inputs.scaling is not None

    def updated(self, history: Panel, changes: Changes) -> FieldModel:
        return self

    def predict(self, history: Panel, query: Panel) -> Floats:
        return self.points(history, query, self.posteriors(history, query))

    def points(self, history: Panel, query: Panel, posteriors: Iterable[QueryPosterior]) -> Floats:
        loadings = self.system.loadings[: history.y.shape[1]]
        return self.unscaled(history, query, self._states(posteriors) @ loadings.T)

    def moments(self, posteriors: Iterable[QueryPosterior]) -> tuple[Floats, Floats, Floats]:
        """Standardised means of the targets, their two variances, and leads."""
        parts = [
            (
                each.states() @ self.system.loadings.T,
                *each.variances(self.weight_draws),
                each.leads(),
            )
            for each in posteriors
        ]
        mean, given, uncertain, leads = map(np.concatenate, zip(*parts, strict=True))
        targets = slice(len(self.calibrations))
        return mean[:, targets], np.stack([given, uncertain])[..., targets], leads

    def predictive(self, history: Panel, query: Panel) -> FieldPredictive:
        return FieldPredictive(self, history, query)

    def names(self) -> tuple[str, ...]:
        (k, d), spec = self.system.loadings.shape, self.system.field
        n_visible = int(self.system.loadings.any(axis=0).sum())
        names = [f"{'y' if n_visible == k else 'factor '}{i}" for i in range(n_visible)]
        names += [f"h{i}" for i in range(d - n_visible - spec.has_own_effect)]
        return (*names, *["own effect"] * spec.has_own_effect)

    def path(self, history: Panel, query: Panel) -> Floats:
        center, scale = self._units()
        return center + scale * self._states(self.posteriors(history, query))

    def velocity(self, states: Floats) -> Floats:
        """With no dose, and the regressors and static columns at their means."""
        (center, scale), spec, n = self._units(), self.system.field, len(states)
        inputs = (np.zeros((n, width)) for width in (spec.n_held, spec.n_kicks))
        return scale * self._flow().changes(
            Intervals(np.zeros(n), np.ones(n), *inputs), (states - center) / scale
        )

    def module(self) -> Any:
        """A copy of the user's module with the fitted parameters, or None."""
        own = self._flow().field.own if self.system.field.own else None
        return own and own.module

    def posteriors(
        self, history: Panel, query: Panel, every_row: bool = False
    ) -> Iterator[QueryPosterior]:
        system, flow = self.system, self._flow()
        for nodes, asked in pieces(
            self.inputs, system.step, system.field.size**2, history, query, every_row
        ):
            yield QueryPosterior(smoothed(system, flow, nodes), asked)

    def unscaled(self, history: Panel, query: Panel, values: Floats) -> Floats:
        return from_scaled(self.scalings(history), query.series, values)

    def scalings(self, history: Panel) -> Scaling:
        return self.inputs.scalings(self.inputs.joint(history))[:, : history.y.shape[1]]

    def _states(self, posteriors: Iterable[QueryPosterior]) -> Floats:
        states = (each.states() for each in posteriors)
        return np.vstack([np.empty((0, self.system.field.size)), *states])

    def _units(self) -> Floats:
        """The center and the scale of each coordinate. Those that are targets have y's units."""
        (k, d), own = self.system.loadings.shape, self.system.field.own
        if own:
            return np.stack([own.center, own.scale])
        units = np.stack([np.zeros(d), np.ones(d)])
        if self.shares_units and self.names()[0] == "y0":
            units[:, :k] = self.inputs.units()
        return units

    def _flow(self) -> Flow:
        from skreservoir._torch.flow import Flow

        return Flow(self.system.field, self.solver)


@dataclass(frozen=True)
class FieldPredictive:
    model: FieldModel
    history: Panel
    query: Panel

    @cached_property
    def moments(self) -> tuple[Floats, Floats, Floats]:
        return self.model.moments(self.model.posteriors(self.history, self.query))

    def values(self, scores: Floats) -> Floats:
        mean, variances, leads = self.moments
        errors = [
            each.warp(leads, scores[..., i]) for i, each in enumerate(self.model.calibrations)
        ]
        values = mean + np.sqrt(variances.sum(axis=0)) * np.stack(errors, axis=-1)
        return self.model.unscaled(self.history, self.query, values)

    def scores(self, shocks: Shocks) -> Floats:
        """An error in the weights lasts, so one draw stands for it in all rows of a series."""
        draws, first = np.moveaxis(shocks.by_row(), 0, -1).copy(), 0
        for each in self.model.posteriors(self.history, self.query, every_row=True):
            rows = slice(first, first := first + len(each.asked.time))
            draws[rows] = each.simulated(draws[rows])
        given, uncertain = np.sqrt(self.moments[1] / self.moments[1].sum(axis=0))
        return np.asarray(given * np.moveaxis(draws, -1, 0) + uncertain * shocks.by_series())
