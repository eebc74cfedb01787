"""The classifier's network: a lift into the state space, the flow from time 0 to 1, a readout.

Inputs are rows of shape (n_rows, n_features) or images of shape (n_rows, channels, height, width).
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from skreservoir._torch import fork_safe
from skreservoir._torch.settings import Evaluations, Schedule, Solver
from skreservoir._torch.solve import solve
from skreservoir._torch.tensors import CPU, Arrays, find_device, full_precision, to_tensor
from skreservoir._torch.training import Trained, train
from skreservoir._typing import Floats, Ints

_LARGEST_SIDE = 7
_VALUES_PER_CHUNK = 2**17
# Labels are smoothed towards the classes' shares: even shares would overrate a rare class.
_SMOOTHING = 0.04


class ODENet(nn.Module):
    """From inputs to logits. It is built from its `state_dict`, as arrays.

    Each prediction builds one, and a submodule for each layer would slow a small one by a fifth.
    """

    lift: Tensor
    lift_bias: Tensor
    readout: Tensor
    readout_bias: Tensor

    def __init__(self, weights: Arrays, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.field = ClassifierField()
        for key, array in weights.items():
            owner, _, name = key.rpartition(".")
            parameter = nn.Parameter(to_tensor(array, device, dtype))
            (self.field if owner else self).register_parameter(name, parameter)

    def forward(
        self, inputs: Tensor, solver: Solver, evaluations: Evaluations | None = None
    ) -> Tensor:
        n_halvings = _n_halvings(list(inputs.shape[2:]))
        state = _layer(inputs, self.lift, self.lift_bias, 2 if n_halvings else 1)
        for index in range(1, n_halvings):
            weight, bias = getattr(self, f"shrink{index}"), getattr(self, f"shrink{index}_bias")
            state = _layer(state.relu(), weight, bias, 2)
        state = solve(self.field, state, [0, 1], solver, evaluations)[-1]
        if state.ndim == 4:
            state = state.relu().flatten(1)
        return _layer(state, self.readout, self.readout_bias)


class ClassifierField(nn.Module):
    """One hidden layer, whose bias moves with time."""

    hidden: Tensor
    hidden_bias: Tensor
    time: Tensor
    output: Tensor
    output_bias: Tensor

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        hidden = _layer(z, self.hidden, torch.addcmul(self.hidden_bias, t, self.time))
        return _layer(hidden.relu_(), self.output, self.output_bias)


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
    add_layer("field.hidden", (n_hidden, width, *kernel), math.sqrt(2))
    weights["field.hidden_bias"] = rng.normal(0, 0.5, n_hidden)
    weights["field.time"] = np.zeros(n_hidden)
    add_layer("field.output", (width, n_hidden, *kernel), 0.5)
    n_cells = math.prod(math.ceil(side / 2**n_halvings) for side in sides)
    add_layer("readout", (n_classes, width * n_cells), 0.1)
    return weights


@fork_safe()
@torch.inference_mode(False)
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
    network = ODENet(start, device, torch.float32)
    matrices = [parameter for parameter in network.parameters() if parameter.ndim > 1]
    batches = _shuffled_batches(len(labels), n_batches, rng)
    shares = np.bincount(labels, minlength=len(network.readout)) / len(labels)

    def loss() -> Tensor:
        rows = next(batches)
        batch = to_tensor(inputs[rows], device)
        if batch.ndim == 4 and jitter:
            batch = _jittered(batch, jitter, rng)
        is_label = labels[rows, None] == np.arange(len(shares))
        targets = to_tensor((1 - _SMOOTHING) * is_label + _SMOOTHING * shares, device)
        misfit = functional.cross_entropy(network(batch, solver, evaluations), targets)
        penalised = torch.cat([matrix.flatten() for matrix in matrices])
        return misfit + alpha / (2 * len(labels)) * penalised.dot(penalised)

    return train(network, loss, schedule)


@fork_safe()
def predict_logits(weights: Arrays, inputs: np.ndarray, solver: Solver) -> Floats:
    # Doubles keep a row's result apart from its batch, but convolutions have no fast path in them.
    dtype = torch.float32 if inputs.ndim == 4 else torch.float64
    n_rows = math.ceil(_VALUES_PER_CHUNK / max(inputs[0].size, len(weights["field.time"])))
    chunks = (inputs[first : first + n_rows] for first in range(0, len(inputs), n_rows))
    with torch.inference_mode(), full_precision(CPU):
        network = ODENet(weights, CPU, dtype)
        logits = [network(to_tensor(chunk, CPU, dtype), solver).numpy() for chunk in chunks]
    return np.concatenate(logits, dtype=np.float64)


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
