"""The stages of a field's fit: a search on earlier rows, its calibration, and training on all."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skreservoir._data.panel import Panel
from skreservoir._data.selection import recent_sample, spread_sample
from skreservoir._features.scaling import to_scaled
from skreservoir._forecasting.calibration import Calibration
from skreservoir._latent_ode.field.encoding import FEWEST_RUNS, FieldInputs
from skreservoir._latent_ode.field.model import FieldModel
from skreservoir._latent_ode.field.nodes import Knots
from skreservoir._latent_ode.field.queries import QueryPosterior
from skreservoir._latent_ode.field.search import Search
from skreservoir._latent_ode.field.smoothing import FieldSystem
from skreservoir._latent_ode.field.structures import Builder, common_factors, usual_pace
from skreservoir._latent_ode.field.training import Candidate, Trainer
from skreservoir._latent_ode.holdout import Holdout
from skreservoir._latent_ode.validation import WILD_SCORE
from skreservoir._torch.field_spec import OwnModule

_SEARCH_ROWS = 4_000
_ROWS_PER_PAIR = 30
"""Of targets: each pair has covariances to learn."""

_MOST_ROWS = 100_000
_WORK = 6e9
"""Multiplications in one step of the final training, which take about a second."""

_MOTION_PER_STEP = 0.15
_FEW_VALUES = 500
"""Under this many, the held-out rows may change which form is best, and a search costs little."""

_BREAKDOWN = 2.0
"""A rise in the loss for each value that further rows do not explain."""

_LEAST_GROWTH = 0.3
"""The log growth over a whole run, under which a linear field counts as stable."""

_N_DRAWS = 32


def search_rows(history: Panel) -> int:
    return max(_SEARCH_ROWS, _ROWS_PER_PAIR * min(history.y.shape[1], 25) ** 2)


def training_sample(history: Panel, most_rows: int) -> Panel:
    """About `most_rows`: the starts of many runs, or the last rows of a few series."""
    if history.n_series < FEWEST_RUNS:
        return recent_sample(history, most_rows // history.n_series, most_rows)
    lengths = np.minimum(history.lengths, most_rows // FEWEST_RUNS)
    series = spread_sample(lengths, most_rows)
    return history.select(series, lengths[series])


@dataclass(frozen=True)
class FieldFitter:
    """`step`, `most_coordinates` and `n_units` are None where the data decide."""

    inputs: FieldInputs
    trainer: Trainer
    step: float | None
    most_coordinates: int | None
    n_units: int | None
    rng: np.random.Generator

    def pace(self, rows: Panel) -> float:
        return usual_pace(self._knots(rows).rows)

    def searched(self, rows: Panel, own: OwnModule | None, earlier: FieldSystem | None) -> Search:
        """The best form of field, or else the user's module, or else an earlier fit's form."""
        knots = self._knots(rows)
        factors = (
            np.eye(knots.rows.y.shape[1])
            if own
            else common_factors(knots.rows.y, self.most_coordinates)
        )
        pace = usual_pace(knots.rows)
        step = self.step or 2 ** np.floor(np.log2(max(_MOTION_PER_STEP / pace, 1)))
        builder = Builder(self.inputs, knots, factors, pace, float(step))
        search = Search(builder, self.trainer, self.step is None, self.rng)
        if earlier:
            sizes = len(earlier.noise), earlier.field.n_held, earlier.field.n_kicks
            if sizes != (len(factors), builder.n_held, knots.kicks.shape[1]):
                raise ValueError(
                    "warm_start needs the targets and regressors of the earlier fit. "
                    "Set warm_start=False to start again."
                )
            search.resume(earlier)
        elif own:
            search.fit_module(own)
        else:
            search.choose_form(self.most_coordinates, self.n_units)
        return search

    def model(self, candidate: Candidate) -> FieldModel:
        draws = candidate.spread @ self.rng.standard_normal((len(candidate.spread), _N_DRAWS))
        unchecked = (Calibration.unchecked(),) * (
            len(candidate.system.noise) - len(self.inputs.past)
        )
        system, spec = candidate.system, candidate.system.field
        if not spec.own and not self._is_stable(candidate):
            system = replace(system, field=replace(spec, box=candidate.box))
        return FieldModel(system, self.inputs, self.trainer.solver, draws, unchecked)

    def finished(
        self, search: Search, history: Panel, holdout: Holdout | None, folds: list[QueryPosterior]
    ) -> FieldModel:
        """Calibrated on the rows that `search` did not see, and then trained on those too.

        `folds` are the posteriors of those rows under the best field, if a contest has found them.
        """
        if search.best.loss == np.inf:
            raise ValueError(
                "The dynamics could not be solved from the data. Lower step_size, or start the "
                "parameters of a module nearer to their values."
            )
        model, spec = self.model(search.best), search.best.system.field
        calibrations = _calibrations(model, holdout, folds) if holdout else model.calibrations
        work = search.best.work / len(search.builder.knots.rows.time)
        rows = training_sample(
            history, int(np.clip(_WORK / work, 4 * search_rows(history), _MOST_ROWS))
        )
        final = replace(
            search, builder=replace(search.builder, knots=self._knots(rows)), found=None
        )
        final.resume(search.best.system)
        if np.isfinite(rows.y).sum() >= _FEW_VALUES:
            final.refine(adds_units=self.n_units is None)
        elif not spec.own:
            final.choose_form(self.most_coordinates, self.n_units)
        is_sound = final.best.mean_loss < search.best.mean_loss + _BREAKDOWN
        best = final.best if is_sound else search.best
        if best.system.field.is_unmoved:
            warnings.warn(
                "No step improved on the module's first parameters. Start them nearer to their "
                "values, or lower step_size.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return replace(self.model(best), calibrations=calibrations)

    def _is_stable(self, candidate: Candidate) -> bool:
        """Such a linear field cannot run away, and should answer for a trend or a larger dose."""
        spec, last = candidate.system.field, slice(-1, None)
        if len(spec.centers):
            return False
        intervals = candidate.nodes.intervals.take(last)._replace(duration=np.ones(1))
        slopes = self.trainer.flow(candidate.system).by_state(intervals, 0 * candidate.path[last])
        return bool(np.linalg.eigvals(slopes).real.max() * self.inputs.span < _LEAST_GROWTH)

    def _knots(self, rows: Panel) -> Knots:
        inputs, rows = self.inputs, self.inputs.joint(rows)
        return inputs.knots(
            rows, inputs.scalings(rows), inputs.origins(rows), np.ones(rows.n_series, bool)
        )


def _calibrations(
    model: FieldModel, holdout: Holdout, folds: list[QueryPosterior]
) -> tuple[Calibration, ...]:
    """Errors of few folds cannot tell a skew from bad luck, so half are mirrored."""
    mean, variances, leads = model.moments(
        (each.copy() for each in folds)
        if folds
        else model.posteriors(holdout.before, holdout.query)
    )
    actual = to_scaled(model.scalings(holdout.before), holdout.after.series, holdout.after.y)
    scores = np.clip((actual - mean) / np.sqrt(variances.sum(axis=0)), -WILD_SCORE, WILD_SCORE)
    # Folds overlap, and a row that several forecast is one draw of the noise.
    rows = holdout.after.by_row(holdout.owner) + 1j * holdout.after.time
    order = np.random.default_rng(0).permutation(len(rows))
    chosen = order[np.unique(rows[order], return_index=True)[1]]
    signs = np.resize([1, -1], len(chosen))
    return tuple(Calibration.fit(leads[chosen], signs * each[chosen]) for each in scores.T)
