"""The stages of the structural model's fit: cycles, the linear parts, and calibration."""

from dataclasses import replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.batching import recent
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.settings import Fit, Settings
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.validation import Validation, calibrations, usual_window
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._state_space.structural import build_system

_FEWEST_TURNS = 5
"""Of a stochastic cycle. Series on one calendar rise and fall together, so count as one."""

_YEARS = (1.4, 1.65)
"""The span over which the year fades in, so that no single row tips the forecast. Any earlier,
it would repeat what happened once."""


# The matrices are small, and BLAS threads would only slow their products.
@one_blas_thread()
def fit_structural(
    settings: Settings, history: Panel, context: Context, calibrates: bool = True
) -> Fit:
    """Unless it `calibrates`, which takes a second fit, the model gives only points."""
    inputs = Inputs.fit(history, context, has_forcing=True)
    assert inputs.regressors is not None
    known = inputs.rows(history)[0]
    cycles = find_cycles(known, context.calendar, context.season_lengths, not context.seasons_given)
    window = float(settings.window or usual_window(known, cycles))
    rows = recent(known)
    span, n_rows = np.quantile([rows.last_time - rows.first_time, rows.lengths], 0.75, axis=1)
    cycles, year_weight = _on_calendar(cycles, context, np.max(known.last_time - known.first_time))
    forcing = Forcing.of(
        rows, inputs.regressors, context.seasons, cycles.seasons, inputs.events, year_weight
    )
    system = build_system(
        cycles.seasons,
        cycles.found,
        cycles.stochastic,
        cycles.vary,
        len(forcing.kinds),
        inputs.regressors.n_features,
        span,
        int(n_rows),
        {context.seasons.year or 0: year_weight},
    )
    # Targets that oscillate together each lead the other, and further ahead neither is known.
    may_lead = not cycles.stochastic or known.past.shape[1] > 0
    dynamics = Structured.fit(known, system, forcing, settings.scaling == "shared", may_lead)
    model = LatentModel(inputs, dynamics, calibrations=())
    if calibrates:
        model = _calibrated(model, known, window)
    periods = tuple(sorted(cycles.seasons + cycles.found))
    losses = np.mean([part.loss_curve for part in dynamics.parts], axis=0)
    return Fit(model, periods, window, settings.step_size or 1.0, losses.tolist())


def _calibrated(model: LatentModel, known: Panel, window: float) -> LatentModel:
    validation = Validation.of(model.dynamics, known, window)
    deviations = validation.intermittent_deviations() if validation else np.ones(known.y.shape[1])
    return replace(
        model,
        calibrations=calibrations(validation, known),
        intermittent_deviations=tuple(deviations),
    )


def _on_calendar(cycles: Periods, context: Context, span: float) -> tuple[Periods, float]:
    """The cycles of dated series over up to `span` steps, and the weight of their year."""
    calendar, year = context.calendar, context.seasons.year
    if not calendar.has_regular_dates:
        return cycles, 1.0
    if cycles.stochastic and span < _FEWEST_TURNS * cycles.stochastic:
        cycles = replace(cycles, stochastic=None)
    if not year or context.seasons_given or span <= _YEARS[0] * year:
        return cycles, 1.0
    if not any(abs(period / year - 1) < 0.02 for period in cycles.seasons + cycles.found):
        cycles = replace(cycles, seasons=tuple(sorted((*cycles.seasons, year))))
    return cycles, float(np.interp(span / year, _YEARS, (0, 1)))
