"""From the estimators' parameters to a reservoir."""

from typing import Any

import numpy as np

from skreservoir._limits import MAX_UNITS
from skreservoir._reservoir.reservoir import Reservoir
from skreservoir._reservoir.weights import MATRICES, as_dense, from_matrix, orthogonal, stacked
from skreservoir._typing import Floats

INPUT_WEIGHTS = ("uniform", "sign")


def make_reservoir(
    n_inputs: int,
    *,
    n_units: int,
    leak_rate: Any = 1.0,
    spectral_radius: float = 0.9,
    input_scaling: Any = 1.0,
    bias_scaling: float = 0.0,
    n_layers: int = 1,
    reservoir_weights: Any = "orthogonal",
    input_weights: Any = "uniform",
    activation: str = "tanh",
    leak_inside: bool = False,
    squared_states: bool = False,
    include_inputs: bool = False,
    center: Any = 0.0,
    scale: Any = 1.0,
    seed: int | tuple[int, int] = 0,
    n_fed: int = 0,
) -> Reservoir:
    """Draw a reservoir. Each matrix has its own stream, so no setting redraws another's matrix.

    `n_fed` further inputs, for fed-back outputs, come before the others.
    """
    count_states(n_units, n_layers)
    recurrent_rng, input_rng, bias_rng = (_stream(seed, number) for number in (0, 2, 3))
    link_rng = _stream(seed, 1) if n_layers > 1 else recurrent_rng

    if isinstance(reservoir_weights, str):
        draw = MATRICES[reservoir_weights]
        layers = [draw(n_units, spectral_radius, recurrent_rng) for _ in range(n_layers)]
        radius = float(spectral_radius)
        contracts = reservoir_weights in ("orthogonal", "ring") and radius < 1
    else:
        matrix = _given("reservoir_weights", reservoir_weights, (n_units, n_units), "n_units")
        layers, radius, contracts = [from_matrix(matrix)] * n_layers, np.nan, False

    if isinstance(input_weights, str):
        weights = input_rng.uniform(-1, 1, (n_inputs, n_units))
        if input_weights == "sign":
            weights = np.sign(weights)
        scaling = _spread("input_scaling", input_scaling, (n_inputs,), "one for each input column")
        weights *= scaling[:, None] / np.sqrt(max(n_inputs, 1))
    else:
        weights = _given("input_weights", input_weights, (n_units, n_inputs), "n_inputs").T.copy()

    if n_fed:
        bound = np.mean(input_scaling) / np.sqrt(n_fed)
        weights = np.vstack([input_rng.uniform(-bound, bound, (n_fed, n_units)), weights])

    leak = _spread(
        "leak_rate", leak_rate, (n_layers, n_units), "one for each unit, or a column of one a layer"
    )
    if not (leak.min() > 0 and leak.max() <= 1):
        raise ValueError("Every leak_rate must be above 0 and at most 1.")

    return Reservoir(
        recurrent=stacked(layers, n_units),
        links=stacked([orthogonal(n_units, 1.0, link_rng) for _ in range(n_layers - 1)], n_units),
        input_weights=weights,
        bias=bias_scaling * bias_rng.uniform(-1, 1, (n_layers, n_units)),
        leak=leak,
        center=np.full(len(weights), center, dtype=np.float64),
        scale=np.full(len(weights), scale, dtype=np.float64),
        activation=activation,
        leak_inside=bool(leak_inside),
        squared=bool(squared_states),
        with_inputs=bool(include_inputs),
        radius=radius,
        contracts=bool(contracts),
    )


def count_states(n_units: int, n_layers: int) -> int:
    """The number of states, which must be within the limit."""
    if n_units * n_layers > MAX_UNITS:
        raise ValueError(
            f"n_units * n_layers is {n_units * n_layers:,}, over the limit of {MAX_UNITS:,}. "
            "Use fewer units or layers."
        )
    return n_units * n_layers


def _stream(seed: int | tuple[int, int], number: int) -> np.random.Generator:
    """One child of ``default_rng(seed).spawn``, without the cost of its parent and siblings."""
    return np.random.Generator(np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(number,))))


def _given(name: str, matrix: Any, shape: tuple[int, int], columns: str) -> Floats:
    matrix = as_dense(matrix)
    if matrix.shape != shape:
        raise ValueError(
            f"{name} has the shape {matrix.shape}, but must have (n_units, {columns}) = {shape}. "
            "Change the matrix, or set n_units to match it."
        )
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise ValueError(f"{name} must hold finite real numbers.")
    return matrix.astype(np.float64, copy=False)


def _spread(name: str, value: Any, shape: tuple[int, ...], choices: str) -> Floats:
    message = f"{name} must be a finite number, or {choices}: it has to fill the shape {shape}."
    try:
        values = np.full(shape, value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(message) from error
    if not np.isfinite(values).all():
        raise ValueError(message)
    return values
