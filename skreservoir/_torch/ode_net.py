"""The classifier's network: a lift into the state space, the flow from time 0 to 1, a readout.

Inputs are rows of shape (n_rows, n_features) or images of shape (n_rows, channels, height, width).
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from skreservoir._torch.settings import Evaluations, Schedule, Solver
from skreservoir._torch.solve import solve
from skreservoir._torch.tensors import Arrays, Tensors, find_device, to_array, to_tensor, to_tensors
from skreservoir._torch.training import Trained, train
from skreservoir._typing import Floats, Ints

_LARGEST_SIDE = 7
_VALUES_PER_CHUNK = 2**17
# Labels are smoothed towards the classes' shares: even shares would overrate a rare class.
_SMOOTHING = 0.04


def first_weights(
    input_shape: tuple[int, ...], width: int, n_classes: int, rng: np.random.Generator
) -> Arrays:
    n_inputs, *sides = input_shape
    weights: Arrays = {}

    def add_layer(name: str, shape: tuple[int, ...], gain: float) -> None:
        weights[name] = rng.normal(0, gain / math.sqrt(math.prod(shape[1:])), shape)
        weights[f"{name}_bias"] = np.zeros(shape[0])

    add_layer("lift", (width, n_inputs, *[5 for _ in sides]), 1.0)
    kernel = [3 for _ in sides]
    n_halvings = _n_halvings(sides)
    for index in range(1, n_halvings):
        add_layer(f"shrink{index}", (width, width, *kernel), math.sqrt(2))
    n_hidden = width if sides else 2 * width
    add_layer("field_in", (n_hidden, width, *kernel), math.sqrt(2))
    weights["field_in_bias"] = rng.normal(0, 0.5, n_hidden)
    weights["field_time"] = np.zeros(n_hidden)
    add_layer("field_out", (width, n_hidden, *kernel), 0.5)
    n_cells = math.prod(math.ceil(side / 2**n_halvings) for side in sides)
    add_layer("readout", (n_classes, width * n_cells), 0.1)
    return weights


def fit_network(
    start: Arrays,
    inputs: np.ndarray,
    labels: Ints,
    *,
    n_batches: int,
    alpha: float,
    jitter: float,
    solver: Solver,
    schedule: Schedule,
    device_name: str,
    evaluations: Evaluations,
    rng: np.random.Generator,
) -> Trained:
    """Minimise the penalised cross-entropy, in passes over the rows of `n_batches` steps each."""
    device = find_device(device_name)
    batches = _shuffled_batches(len(labels), n_batches, rng)
    shares = np.bincount(labels, minlength=len(start["readout"])) / len(labels)

    def loss(weights: Tensors) -> Tensor:
        rows = next(batches)
        batch = to_tensor(inputs[rows], device)
        if batch.ndim == 4 and jitter:
            batch = _jittered(batch, jitter, rng)
        logits = _logits(weights, batch, solver, evaluations)
        is_label = labels[rows, None] == np.arange(len(shares))
        targets = to_tensor((1 - _SMOOTHING) * is_label + _SMOOTHING * shares, device)
        misfit = functional.cross_entropy(logits, targets)
        matrices = torch.cat([weight.flatten() for weight in weights.values() if weight.ndim > 1])
        return misfit + alpha / (2 * len(labels)) * matrices.dot(matrices)

    return train(start, loss, schedule, device)


@torch.no_grad()
def predict_logits(arrays: Arrays, inputs: np.ndarray, solver: Solver) -> Floats:
    cpu = torch.device("cpu")
    # Doubles keep a row's result apart from its batch, but convolutions have no fast path in them.
    dtype = torch.float32 if inputs.ndim == 4 else torch.float64
    weights = to_tensors(arrays, cpu, dtype)
    n_rows = math.ceil(_VALUES_PER_CHUNK / max(inputs[0].size, len(arrays["field_in"])))
    chunks = (inputs[first : first + n_rows] for first in range(0, len(inputs), n_rows))
    logits = [_logits(weights, to_tensor(chunk, cpu, dtype), solver) for chunk in chunks]
    return to_array(torch.cat(logits).double())


def _logits(
    weights: Tensors, inputs: Tensor, solver: Solver, evaluations: Evaluations | None = None
) -> Tensor:
    n_halvings = _n_halvings(list(inputs.shape[2:]))
    state = _layer(inputs, weights["lift"], weights["lift_bias"], 2 if n_halvings else 1)
    for index in range(1, n_halvings):
        state = _layer(state.relu(), weights[f"shrink{index}"], weights[f"shrink{index}_bias"], 2)

    def field(time: Tensor, state: Tensor) -> Tensor:
        bias = torch.addcmul(weights["field_in_bias"], time, weights["field_time"])
        hidden = _layer(state, weights["field_in"], bias).relu_()
        return _layer(hidden, weights["field_out"], weights["field_out_bias"])

    parameters = [weight for name, weight in weights.items() if name.startswith("field")]
    state = solve(field, state, [0, 1], solver, parameters, evaluations)[-1]
    if state.ndim == 4:
        state = state.relu()
    return functional.linear(state.flatten(1), weights["readout"], weights["readout_bias"])


def _layer(inputs: Tensor, weight: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    if inputs.ndim == 2:
        return functional.linear(inputs, weight, bias)
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    return functional.conv2d(inputs, weight, bias, stride, padding=weight.shape[-1] // 2)


def _n_halvings(sides: list[int]) -> int:
    return math.ceil(math.log2(max([_LARGEST_SIDE, *sides]) / _LARGEST_SIDE))


def _shuffled_batches(n_rows: int, n_batches: int, rng: np.random.Generator) -> Iterator[Ints]:
    while True:
        yield from np.array_split(rng.permutation(n_rows), n_batches)


def _jittered(images: Tensor, jitter: float, rng: np.random.Generator) -> Tensor:
    """Shift, turn, stretch and shear each image a little, by a random affine map."""
    maps = np.eye(2, 3) + rng.uniform(-2 * jitter, 2 * jitter, (len(images), 2, 3))
    grid = functional.affine_grid(to_tensor(maps, images.device), list(images.shape), False)
    return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
