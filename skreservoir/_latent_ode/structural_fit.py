"""The stages of the structural model's fit: cycles, the linear parts, and calibration."""

from dataclasses import dataclass

from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.learning import fit_linear_parts
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.validation import (
    SHORTEST_HORIZON,
    Validation,
    calibrations,
    usual_window,
)
from skreservoir._reservoir.blas import one_blas_thread

_MOST_CUTS = 600


@dataclass(frozen=True)
class StructuralFit:
    """`window` is the number of steps over which forecasts are validated."""

    model: LatentModel
    cycles: Periods
    window: float
    validation: Validation | None


# The matrices are small, and BLAS threads would only slow their products.
@one_blas_thread()
def fit_structural(
    history: Panel, context: Context, window: float | None, shared_scale: bool
) -> StructuralFit:
    calendar, seasons = context.calendar, context.season_lengths
    inputs = Inputs.fit(history, context, has_forcing=True)
    known = inputs.known(history)
    n_regressors, known = known.X.shape[1], with_lags(known, known, seasons)
    cycles = find_cycles(known, calendar, seasons, search=not context.seasons_given)
    window = window or usual_window(known, cycles)
    parts = fit_linear_parts(known, calendar, cycles, n_regressors, inputs.events, shared_scale)
    dynamics = Structured(parts)
    validation = Validation.of(dynamics, known, max(window, SHORTEST_HORIZON), _MOST_CUTS)
    model = LatentModel(inputs, dynamics, calibrations(validation, known.y.shape[1]))
    return StructuralFit(model, cycles, window, validation)
