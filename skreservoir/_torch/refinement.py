"""Moving the encoder's state to where its path fits the window's own rows best."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from skreservoir._torch.architecture import Segments

_LONGEST_SHIFT = 10.0
_NUDGE = 1e-5
_LEEWAY = 4.0
"""The prior about the encoder's state is so many of the encoder's own deviations wide."""


def refined(
    decode: Callable[[Segments, Tensor], Tensor],
    windows: Segments,
    guess: Tensor,
    log_sd: Tensor,
    log_noise: Tensor,
) -> Tensor:
    """A Gauss-Newton step from `guess`, of shape (n_members, n_windows, latent_dim).

    An encoder is only about right, and a long extrapolation magnifies what it misses.
    `log_noise` has the shape (n_members, n_targets).
    """
    rows, is_seen = _context_rows(windows)
    y, weight = torch.from_numpy(rows.y), torch.from_numpy(is_seen) / log_noise.exp()[:, None]
    spread = _LEEWAY * log_sd.exp()

    def residuals(shift: Tensor) -> Tensor:
        misses = (decode(rows, guess + spread * shift) - y) * weight
        return torch.cat([misses.reshape(*guess.shape[:2], -1), shift], dim=2)

    before = residuals(torch.zeros_like(guess))
    nudges = _NUDGE * torch.eye(guess.shape[2], dtype=guess.dtype, device=guess.device)
    slopes = torch.stack([residuals(nudge.expand_as(guess)) - before for nudge in nudges], dim=2)
    slopes /= _NUDGE
    shift = -torch.linalg.solve_ex(slopes @ slopes.mT, slopes @ before[..., None]).result[..., 0]
    shift = shift.nan_to_num().clamp(-_LONGEST_SHIFT, _LONGEST_SHIFT)
    is_better = residuals(shift).norm(dim=2) < before.norm(dim=2)
    return guess + spread * shift * is_better[..., None]


def _context_rows(windows: Segments) -> tuple[Segments, np.ndarray]:
    """The rows that the encoder read, padding included, and which of their values were seen."""
    n_targets, length = windows.y.shape[1], windows.context.shape[1]
    inputs = windows.context.reshape(len(windows) * length, -1)
    y, is_seen, regressors = np.split(inputs[:, 2:], [n_targets, 2 * n_targets], axis=1)
    bounds, no_parts = length * np.arange(len(windows) + 1), np.empty((*y.shape, 0))
    rows = Segments(
        windows.summary, windows.context, bounds, inputs[:, 1], no_parts, regressors, y, y
    )
    return rows, is_seen
