"""From a window to a Gaussian over the latent state at its origin."""

import torch
from torch import Tensor

from skreservoir._torch.architecture import N_BINS, Architecture
from skreservoir._torch.tensors import Tensors

_FIRST_LOG_SD = -2.0


def dense(layer: Tensor, inputs: Tensor) -> Tensor:
    """Each member's affine map of (n_rows, n_inputs) or (n_members, n_rows, n_inputs)."""
    return torch.baddbmm(layer[:, -1:], inputs.expand(len(layer), -1, -1), layer[:, :-1])


def encode(
    architecture: Architecture, weights: Tensors, summary: Tensor, context: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and the log deviation, each of shape (n_members, n_windows, latent_dim)."""
    codes = []
    if summary.shape[1]:
        codes.append(summary.expand(architecture.n_members, -1, -1))
        codes.append(dense(weights["summary0"], summary).tanh())
    if architecture.encoder == "rnn":
        codes.append(_recurrent(weights, context))
    elif architecture.encoder == "mlp":
        bins = _binned(context)
        hidden = torch.nn.functional.silu(dense(weights["binned0"], bins))
        codes.append(bins.expand(architecture.n_members, -1, -1))
        codes.append(torch.nn.functional.silu(dense(weights["binned1"], hidden)))
    mean, log_sd = dense(weights["posterior0"], torch.cat(codes, dim=2)).chunk(2, dim=2)
    return mean, (log_sd + _FIRST_LOG_SD).clamp(max=2.0)


def _recurrent(weights: Tensors, context: Tensor) -> Tensor:
    """Rows are read from the furthest from the origin to the nearest, after any padding."""
    n_windows, length, _ = context.shape
    drives = dense(weights["rnn_input0"], context.transpose(0, 1).flatten(0, 1))
    drives = drives.unflatten(1, (length, n_windows)) + weights["rnn0"][:, None, -1:]
    matrix, state = weights["rnn0"][:, :-1], torch.zeros_like(drives[:, 0])
    for drive, is_row in zip(drives.unbind(1), context[:, :, :1].unbind(1), strict=True):
        state = torch.baddbmm(drive, state, matrix).tanh() * is_row
    return state


def _binned(context: Tensor) -> Tensor:
    """Local means at fixed distances from the origin. The first input becomes their support."""
    centres = torch.linspace(0, N_BINS - 1, N_BINS, dtype=context.dtype, device=context.device)
    distance = context[:, None, :, 1].abs() * (N_BINS - 1) - centres[:, None]
    sums = (1 + distance.square()).square().reciprocal() @ context
    support = sums[:, :, :1]
    return torch.cat([support / (1 + support), sums[:, :, 1:] / (support + 1e-9)], 2).flatten(1)
