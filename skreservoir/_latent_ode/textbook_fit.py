"""The stages of the textbook model's fit: a window, the network, and calibration."""

from __future__ import annotations

import numpy as np

from skreservoir._base import generator
from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.network import TrainedNetwork, Training
from skreservoir._latent_ode.regressors import with_lags
from skreservoir._latent_ode.settings import Fit, Settings, given
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._latent_ode.validation import MOST_CUTS, Validation, calibrations, usual_window
from skreservoir._limits import MAX_SOLVER_STEPS
from skreservoir._torch.architecture import Architecture
from skreservoir._torch.settings import FIXED_METHODS, Schedule

_LATENT_DIM, _HIDDEN_UNITS = 8, 32
_STEPS_PER_OSCILLATION = 20
_MOST_STEPS_PER_WINDOW = MAX_SOLVER_STEPS // 100
_MOST_ADAPTIVE_CUTS = 30
"""An adaptive method solves each cut on its own."""


def fit_textbook(
    settings: Settings, history: Panel, context: Context, earlier: TrainedNetwork | None
) -> Fit:
    """`earlier` is a network to go on from."""
    shared, training = settings.scaling == "shared", _training(settings, earlier)
    inputs, seasons = Inputs.fit(history, context, has_forcing=False), context.season_lengths
    known = inputs.known(history)
    known = with_lags(known, known, seasons)
    cycles = find_cycles(known, context.calendar, seasons, search=not context.seasons_given)
    window = settings.window or (earlier.window if earlier else _window(known, cycles))
    blank = _blank_network(settings, window, cycles.stochastic)
    dynamics = Textbook.fit(known, blank, training, settings.early_stopping, shared)
    most_cuts = MOST_CUTS if settings.method in FIXED_METHODS else _MOST_ADAPTIVE_CUTS
    validation = Validation.of(dynamics, known, window, most_cuts)
    model = LatentModel(inputs, dynamics, calibrations(validation, known))
    periods, step = tuple(sorted(cycles.seasons + cycles.found)), window * blank.architecture.step
    return Fit(
        model,
        periods,
        blank.window,
        step,
        training.loss_curve,
        training.held_out_curve,
        training.evaluations,
    )


def _window(known: Panel, cycles: Periods) -> float:
    """A free field takes short runs whole."""
    if known.n_series >= 20 and np.median(known.lengths) <= 128:
        return max((known.last_time - known.first_time).max(), 1.0)
    return usual_window(known, cycles)


def _blank_network(settings: Settings, window: float, stochastic: float | None) -> TrainedNetwork:
    turns = window / stochastic if stochastic else 0.0
    n_steps = np.clip(np.ceil(_STEPS_PER_OSCILLATION * turns - 1e-6), 8, 64)
    step = settings.step_size / window if settings.step_size else 1 / n_steps
    if step * _MOST_STEPS_PER_WINDOW < 1:
        raise ValueError(
            f"step_size={settings.step_size} cuts a window of {window:g} steps into more than "
            f"{_MOST_STEPS_PER_WINDOW:,}. Raise step_size."
        )
    architecture = Architecture(
        latent_dim=given(settings.latent_dim) or _LATENT_DIM,
        hidden_units=given(settings.hidden_units) or _HIDDEN_UNITS,
        encoder="rnn" if settings.encoder == "auto" else settings.encoder,
        encoder_units=settings.encoder_units,
        n_members=settings.n_members,
        step=float(step),
    )
    return TrainedNetwork(architecture, {}, settings.solver, float(window))


def _training(settings: Settings, earlier: TrainedNetwork | None) -> Training:
    schedule = Schedule(
        n_steps=settings.max_iter,
        learning_rate=settings.learning_rate,
        patience=10,
        verbose=bool(settings.verbose),
    )
    rng = generator(settings.random_state)
    return Training(schedule, settings.batch_size, settings.device, rng, earlier)
