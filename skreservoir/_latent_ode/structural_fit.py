"""The stages of the structural model's fit: cycles, the linear parts, and calibration."""

from dataclasses import dataclass, replace

import numpy as np

from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.batching import recent
from skreservoir._latent_ode.forcing import Forcing
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.validation import (
    SHORTEST_HORIZON,
    Validation,
    calibrations,
    usual_window,
)
from skreservoir._reservoir.blas import one_blas_thread
from skreservoir._state_space.structural import build_system

_MOST_CUTS = 600
_FEWEST_SWINGS = 5
_YEARS = (1.4, 1.65)
"""The span over which the year fades in, so that no single row tips the forecast. Any earlier,
it would repeat what happened once."""


@dataclass(frozen=True)
class StructuralFit:
    """`window` is the number of steps over which forecasts are validated."""

    model: LatentModel
    cycles: Periods
    window: float
    loss_curve: list[float]


# The matrices are small, and BLAS threads would only slow their products.
@one_blas_thread()
def fit_structural(
    history: Panel, context: Context, window: float | None, shared_scale: bool
) -> StructuralFit:
    inputs = Inputs.fit(history, context, has_forcing=True)
    assert inputs.regressors is not None
    known = inputs.rows(history)[0]
    cycles = find_cycles(known, context.calendar, context.season_lengths, not context.seasons_given)
    window = window or usual_window(known, cycles)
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
    # Targets that swing together each lead the other, and further ahead neither is known.
    may_lead = not cycles.stochastic or known.past.shape[1] > 0
    dynamics = Structured.fit(known, system, forcing, shared_scale, may_lead)
    validation = Validation.of(dynamics, known, max(window, SHORTEST_HORIZON), _MOST_CUTS)
    n_targets = known.y.shape[1]
    deviations = validation.intermittent_deviations() if validation else np.ones(n_targets)
    model = LatentModel(inputs, dynamics, calibrations(validation, known), tuple(deviations))
    losses = np.mean([part.loss_curve for part in dynamics.parts], axis=0)
    return StructuralFit(model, cycles, window, losses.tolist())


def _on_calendar(cycles: Periods, context: Context, span: float) -> tuple[Periods, float]:
    """The cycles of dated series over up to `span` steps, and the weight of their year."""
    calendar, year = context.calendar, context.seasons.year
    if not (calendar.regular and calendar.clock.dated):
        return cycles, 1.0
    # Series on one calendar share their swings, so many of them are no proof of a cycle.
    if cycles.stochastic and span < _FEWEST_SWINGS * cycles.stochastic:
        cycles = replace(cycles, stochastic=None)
    if not year or context.seasons_given or span <= _YEARS[0] * year:
        return cycles, 1.0
    if not any(abs(period / year - 1) < 0.02 for period in cycles.seasons + cycles.found):
        cycles = replace(cycles, seasons=tuple(sorted((*cycles.seasons, year))))
    return cycles, float(np.interp(span / year, _YEARS, (0, 1)))
