"""Which model a fit gives: the structural one, a learned field, or the textbook's."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from skreservoir._base import generator
from skreservoir._data.panel import Panel
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.field.encoding import FEWEST_RUNS, FieldInputs
from skreservoir._latent_ode.field.fit import FieldFitter, search_rows, training_sample
from skreservoir._latent_ode.field.model import FieldModel
from skreservoir._latent_ode.field.queries import QueryPosterior
from skreservoir._latent_ode.field.smoothing import FieldSystem
from skreservoir._latent_ode.field.training import Trainer
from skreservoir._latent_ode.holdout import Holdout
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.screening import may_have_a_field, share_units
from skreservoir._latent_ode.settings import Fit, Settings, given
from skreservoir._latent_ode.structural_fit import fit_structural
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._latent_ode.textbook_fit import fit_textbook
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._torch.field_spec import OwnModule
from skreservoir._torch.settings import Schedule

_LEAST_GAIN, _LUCK = 0.15, 2.0
"""By which a field must win where luck counts: at least, and over the root of the rows held out."""

_WINDOW = 10.0
"""In the time that the values take to move by a deviation: a cycle and a half of a wave."""


def fit_latent_ode(
    settings: Settings, history: Panel, context: Context, earlier: LatentModel | FieldModel | None
) -> Fit:
    """`earlier` is a model to go on from."""
    dynamics = settings.dynamics
    if context.regions and dynamics not in ("structured", "linear"):
        raise ValueError(f"holidays cannot act with dynamics={dynamics!r}. Leave it unset.")
    if dynamics == "mlp":
        last = earlier.dynamics if isinstance(earlier, LatentModel) else None
        return fit_textbook(
            settings, history, context, last.network if isinstance(last, Textbook) else None
        )
    system = earlier.system if isinstance(earlier, FieldModel) else None
    if system and bool(system.field.own) == isinstance(dynamics, str):
        system = None
    fit = None if dynamics == "linear" else _field(settings, history, context, system)
    return fit or fit_structural(settings, history, context)


# The matrices are small, and the threads of NumPy and torch would only wait for each other.
@one_blas_thread()
def _field(
    settings: Settings, history: Panel, context: Context, earlier: FieldSystem | None
) -> Fit | None:
    """None where the field is one candidate, and the structural model is the better one."""
    sample = training_sample(history, search_rows(history))
    is_module = not isinstance(settings.dynamics, str)
    is_shared = settings.scaling == "shared" or is_module
    is_shared |= settings.scaling == "auto" and share_units(
        history, context.calendar, context.season_lengths
    )
    is_optional = settings.dynamics == "structured"
    has_units = is_shared or settings.scaling == "series"
    if is_optional and not (has_units and may_have_a_field(sample, context)):
        return None

    inputs = FieldInputs.fit(history, context.columns, is_shared)
    own = _own_module(settings, inputs, context) if is_module else None
    with tqdm(desc="Training", disable=not settings.verbose) as progress:
        fitter = _fitter(settings, inputs, progress)
        window = settings.window or _WINDOW / fitter.pace(sample)
        holdout = Holdout.of(sample, window)
        periods: tuple[float, ...] = ()
        folds: list[QueryPosterior] = []
        search = fitter.searched(holdout.earlier if holdout else sample, own, earlier)
        if is_optional:
            if not holdout or search.best.loss == np.inf or _is_plain(search.best.system, inputs):
                return None
            rows = holdout.of_some_targets().earlier
            rival = fit_structural(settings, rows, context, calibrates=False)
            field = fitter.model(search.best)
            folds = list(field.posteriors(holdout.before, holdout.query))
            forecasts = field.points(holdout.before, holdout.query, folds)
            gain, periods = holdout.gain(forecasts, rival.model), rival.periods
            if not gain > _needed_gain(sample, holdout, context):
                return None
        model, trainer = fitter.finished(search, history, holdout, folds), fitter.trainer
    step = model.system.step
    return Fit(model, periods, window, step, trainer.loss_curve, [], trainer.evaluations)


def _needed_gain(sample: Panel, holdout: Holdout, context: Context) -> float:
    """The folds of a few series share their luck, and so do those of series on one calendar."""
    is_dated = context.calendar.has_regular_dates
    if sample.n_series >= FEWEST_RUNS:
        return _LEAST_GAIN * is_dated
    n_held_out = len(sample.time) - len(holdout.earlier.time)
    return max(_LEAST_GAIN, (is_dated or sample.n_series == 1) * _LUCK / np.sqrt(n_held_out))


def _is_plain(system: FieldSystem, inputs: FieldInputs) -> bool:
    """One decay or random walk, which the structural model has too, and could only beat by luck."""
    is_alone = not inputs.has_runs and not len(inputs.encoding.source)
    return is_alone and system.field.is_linear and system.field.size == 1


def _fitter(settings: Settings, inputs: FieldInputs, progress: tqdm) -> FieldFitter:
    schedule = Schedule(n_steps=settings.max_iter, learning_rate=settings.learning_rate)
    solver = replace(settings.solver, adjoint=False)
    trainer = Trainer(solver, schedule, settings.batch_size, settings.device, progress)
    sizes = settings.step_size, given(settings.latent_dim), given(settings.hidden_units)
    return FieldFitter(inputs, trainer, *sizes, generator(settings.random_state))


def _own_module(settings: Settings, inputs: FieldInputs, context: Context) -> OwnModule:
    """Numbers keep their own time. Dates are counted in steps from the first."""
    from skreservoir._torch.flow import check_module

    center, scale = inputs.units()
    n_hidden = (given(settings.latent_dim) or len(center)) - len(center)
    if n_hidden < 0:
        raise ValueError(f"latent_dim={settings.latent_dim} is under the {len(center)} targets.")
    # A hidden coordinate is taken to be within a few times the size of the others.
    size = np.full(n_hidden, np.max(np.abs(center) + scale))
    center, scale = np.append(center, size), np.append(scale, 3 * size)
    calendar, origin, step = context.calendar, 0.0, 1.0
    if not calendar.clock.in_seconds:
        origin, step = float(calendar.times(np.zeros(1))[0]), calendar.step
    own = OwnModule(copy.deepcopy(settings.dynamics), origin, step, center, scale)
    check_module(own)
    return own
