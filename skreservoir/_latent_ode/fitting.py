"""The stages of a fit: cycles, the linear part, a validation, the network, and calibration."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from skreservoir._base import generator
from skreservoir._data.panel import Panel
from skreservoir._features.periods.periodogram import Periods, find_cycles
from skreservoir._forecasting.calibration import Calibration
from skreservoir._forecasting.model import Context
from skreservoir._latent_ode.forcing import with_lags
from skreservoir._latent_ode.inputs import Inputs
from skreservoir._latent_ode.learning import fit_linear_parts
from skreservoir._latent_ode.model import LatentModel
from skreservoir._latent_ode.network import TrainedNetwork, Training
from skreservoir._latent_ode.network_inputs import training_windows
from skreservoir._latent_ode.structured import Structured
from skreservoir._latent_ode.textbook import Textbook
from skreservoir._latent_ode.validation import HELD_OUT_SHARE, Validation
from skreservoir._limits import MAX_SOLVER_STEPS
from skreservoir._torch.architecture import Architecture
from skreservoir._torch.settings import FIXED_METHODS, Schedule, Solver

_FREE = ("mlp", "sine")
_SHORTEST_HORIZON = 24
_OSCILLATIONS_PER_WINDOW = 1.5
_STEPS_PER_OSCILLATION = 20
_MOST_STEPS_PER_WINDOW = MAX_SOLVER_STEPS // 100
_SPINS = (1.0, 0.0, 2.0, 1.0)
"""The frequency of each pair of latent coordinates, in multiples of the stochastic cycle's."""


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
    calendar, seasons = context.calendar, context.season_lengths
    is_free, shared = settings.dynamics in _FREE, settings.scaling == "shared"
    if is_free and context.regions:
        raise ValueError(
            f"holidays cannot act with dynamics={settings.dynamics!r}. Leave it unset."
        )
    inputs = Inputs.fit(history, context, has_forcing=not is_free)
    known = inputs.known(history)
    n_regressors, known = known.X.shape[1], with_lags(known, known, seasons)
    cycles = find_cycles(known, calendar, seasons, search=not context.seasons_given)
    window = settings.window or (earlier.window if earlier else _window(known, cycles, is_free))
    training = _training(settings, earlier)

    def validated(dynamics: Structured | Textbook) -> Validation | None:
        # An adaptive method solves each cut on its own.
        most_cuts = 600 if settings.method in FIXED_METHODS else 30
        return Validation.of(dynamics, known, max(window, _SHORTEST_HORIZON), most_cuts)

    dynamics: Structured | Textbook
    if is_free:
        blank = _blank_network(settings, window, cycles.stochastic, is_correction=False)
        dynamics = Textbook.fit(known, blank, training, settings.early_stopping, shared)
        validation = validated(dynamics)
    else:
        parts = fit_linear_parts(known, calendar, cycles, n_regressors, inputs.events, shared)
        dynamics = Structured(parts)
        validation = validated(dynamics)
        # An oscillation that the linear part cannot follow is left to the network alone.
        is_lost = bool(cycles.stochastic and validation and validation.loses_track())
        is_correction = earlier.is_correction if earlier else not is_lost
        blank = _blank_network(settings, window, cycles.stochastic, is_correction)
        if settings.dynamics == "structured" and validation:
            share = HELD_OUT_SHARE if settings.early_stopping else 0.0
            windows, held_out = training_windows(dynamics.parts, known, blank, share)
            if windows:
                network = training.run(blank, windows, held_out)
                weight, validation = validation.weighed(network, is_tested=settings.early_stopping)
                dynamics = Structured(dynamics.parts, network, weight)

    unchecked = (Calibration.fit(np.empty(0), np.empty(0)),) * known.y.shape[1]
    model = LatentModel(inputs, dynamics, validation.calibrations() if validation else unchecked)
    return Fit(model, cycles, blank, training)


def _window(known: Panel, cycles: Periods, is_free: bool) -> float:
    """A few cycles, if the series are long enough. A free field takes short runs whole."""
    spans = known.last_time - known.first_time
    if is_free and known.n_series >= 20 and np.median(known.lengths) <= 128:
        return max(spans.max(), 1.0)
    span, season = np.quantile(spans, 0.75), min(cycles.seasons, default=7.0)
    if cycles.stochastic:
        return max(min(_OSCILLATIONS_PER_WINDOW * cycles.stochastic, span / 2), 1.0)
    return max(min((8 if season <= 7 else 2) * season, span / 3), 1.0)


def _blank_network(
    settings: Settings, window: float, stochastic: float | None, is_correction: bool
) -> TrainedNetwork:
    is_free = settings.dynamics in _FREE
    turns = window / stochastic if stochastic and not is_correction else 0.0
    n_steps = np.clip(np.ceil(_STEPS_PER_OSCILLATION * turns - 1e-6), 4 if is_correction else 8, 64)
    step = settings.step_size / window if settings.step_size else 1 / n_steps
    if step * _MOST_STEPS_PER_WINDOW < 1:
        raise ValueError(
            f"step_size={settings.step_size} cuts a window of {window:g} steps into more than "
            f"{_MOST_STEPS_PER_WINDOW:,}. Raise step_size."
        )
    spin = np.resize(_SPINS, settings.latent_dim // 2) * max(2 * np.pi * turns, 1.0)
    usual_encoder = "rnn" if is_free else "none" if is_correction else "mlp"
    architecture = Architecture(
        latent_dim=settings.latent_dim,
        hidden_units=settings.hidden_units,
        encoder=usual_encoder if settings.encoder == "auto" else settings.encoder,
        encoder_units=settings.encoder_units,
        n_members=settings.n_members,
        spin=None if is_free else spin,
        step=float(step),
        is_sine=settings.dynamics == "sine",
    )
    solver = Solver(settings.method, None, settings.rtol, settings.atol, settings.adjoint)
    return TrainedNetwork(architecture, {}, solver, float(window), is_correction)


def _training(settings: Settings, earlier: TrainedNetwork | None) -> Training:
    schedule = Schedule(
        n_steps=settings.max_iter,
        learning_rate=settings.learning_rate,
        patience=10 if settings.dynamics in _FREE else 3,
        verbose=bool(settings.verbose),
    )
    rng = generator(settings.random_state)
    return Training(schedule, settings.batch_size, settings.device, rng, earlier)
