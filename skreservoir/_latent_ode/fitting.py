"""The stages of a fit: cycles, the linear part, a validation, the network, and calibration."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skreservoir._base import generator
from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.network import TrainedNetwork, Training
from skreservoir._latent_ode.structural_fit import fit_structural
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._latent_ode.validation import (
    SHORTEST_HORIZON,
    Validation,
    calibrations,
    usual_window,
)
from skreservoir._limits import MAX_SOLVER_STEPS
from skreservoir._torch.architecture import Architecture
from skreservoir._torch.settings import FIXED_METHODS, Schedule, Solver

_FREE = ("mlp", "sine")
_STEPS_PER_OSCILLATION = 20
_MOST_STEPS_PER_WINDOW = MAX_SOLVER_STEPS // 100


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The parameters of `LatentODEForecaster` that shape a fit."""

    dynamics: str
    scaling: str
    window: float | None
    step_size: float | None
    latent_dim: int
    hidden_units: int
    encoder: str
    encoder_units: int
    n_members: int
    method: str
    rtol: float
    atol: float
    adjoint: bool
    max_iter: int
    batch_size: int
    learning_rate: float
    early_stopping: bool
    device: str
    verbose: int
    random_state: Any


@dataclass(frozen=True)
class Fit:
    """A model and how it came about. `blank` is the network before it had weights."""

    model: LatentModel
    cycles: Periods
    blank: TrainedNetwork
    training: Training


def fit_latent_ode(
    settings: Settings,
    history: Panel,
    context: Context,
    earlier: TrainedNetwork | None,
) -> Fit:
    """`earlier` is a network to go on from."""
    shared, training = settings.scaling == "shared", _training(settings, earlier)
    if settings.dynamics not in _FREE:
        fit = fit_structural(history, context, settings.window, shared)
        return Fit(fit.model, fit.cycles, _blank_network(settings, fit.window, None), training)
    if context.regions:
        raise ValueError(
            f"holidays cannot act with dynamics={settings.dynamics!r}. Leave it unset."
        )
    inputs, seasons = Inputs.fit(history, context, has_forcing=False), context.season_lengths
    known = inputs.known(history)
    known = with_lags(known, known, seasons)
    cycles = find_cycles(known, context.calendar, seasons, search=not context.seasons_given)
    window = settings.window or (earlier.window if earlier else _window(known, cycles))
    blank = _blank_network(settings, window, cycles.stochastic)
    dynamics = Textbook.fit(known, blank, training, settings.early_stopping, shared)
    # An adaptive method solves each cut on its own.
    most_cuts = 600 if settings.method in FIXED_METHODS else 30
    validation = Validation.of(dynamics, known, max(window, SHORTEST_HORIZON), most_cuts)
    model = LatentModel(inputs, dynamics, calibrations(validation, known.y.shape[1]))
    return Fit(model, cycles, blank, training)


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
        latent_dim=settings.latent_dim,
        hidden_units=settings.hidden_units,
        encoder="rnn" if settings.encoder == "auto" else settings.encoder,
        encoder_units=settings.encoder_units,
        n_members=settings.n_members,
        spin=None,
        step=float(step),
        is_sine=settings.dynamics == "sine",
    )
    solver = Solver(settings.method, None, settings.rtol, settings.atol, settings.adjoint)
    return TrainedNetwork(architecture, {}, solver, float(window))


def _training(settings: Settings, earlier: TrainedNetwork | None) -> Training:
    schedule = Schedule(
        n_steps=settings.max_iter,
        learning_rate=settings.learning_rate,
        patience=10,
        verbose=bool(settings.verbose),
    )
    rng = generator(settings.random_state)
    return Training(schedule, settings.batch_size, settings.device, rng, earlier)
