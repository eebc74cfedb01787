"""The latent ODE's network as plain values. Free of torch, so that saved models open without it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints


@record("ode_architecture")
class Architecture:
    """Time is counted in windows.

    Attributes
    ----------
    encoder : {"none", "rnn", "mlp"}
        What reads a window's rows, beside the layer that reads its summary.
    spin : ndarray of shape (latent_dim // 2,) or None
        The angular frequency of each pair of coordinates in the structured field.
        None for the free field and decoder of Chen et al.
    step : float
        The spacing of the grid on which the path is found.
    is_sine : bool
        Whether a free field is a matrix plus sine units, with a linear decoder.
    """

    latent_dim: int
    hidden_units: int
    encoder: str
    encoder_units: int
    n_members: int
    spin: Floats | None
    step: float
    is_sine: bool = False


@record("ode_sizes")
class Sizes:
    """The widths of the `Segments` that a network reads."""

    summary: int
    context: int
    regressors: int
    targets: int
    parts: int


@dataclass(frozen=True)
class Segments:
    """What the encoder reads of each window, and the rows that are decoded from it.

    Attributes
    ----------
    summary : ndarray of shape (n_windows, n_features)
        From the posterior of the linear part.
    context : ndarray of shape (n_windows, length, n_inputs)
        For each row: 1, or 0 if it is padding; its time; the values; their masks; regressors.
    bounds : ndarray of shape (n_windows + 1,)
        Window ``i`` has the rows ``bounds[i]:bounds[i + 1]``.
    time : ndarray of shape (n_rows,)
        From the window's origin.
    parts : ndarray of shape (n_rows, n_targets, n_parts)
        The decoder gives the weight of each part.
    regressors : ndarray of shape (n_rows, n_regressors)
    y : ndarray of shape (n_rows, n_targets)
        What should be decoded, NaN where unobserved.
    freedom : ndarray of shape (n_rows, n_targets)
        The degrees of freedom of its Student noise.
    """

    summary: Floats
    context: Floats
    bounds: Ints
    time: Floats
    parts: Floats
    regressors: Floats
    y: Floats
    freedom: Floats

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def owner(self) -> Ints:
        """The window of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    @property
    def sizes(self) -> Sizes:
        arrays = self.summary, self.context, self.regressors, self.y, self.parts
        return Sizes(*(array.shape[-1] for array in arrays))

    def take(self, chosen: Ints) -> Segments:
        lengths = np.diff(self.bounds)[chosen]
        bounds = np.append(0, np.cumsum(lengths))
        rows = np.repeat(self.bounds[chosen] - bounds[:-1], lengths) + np.arange(bounds[-1])
        by_row = self.time, self.parts, self.regressors, self.y, self.freedom
        return Segments(
            self.summary[chosen], self.context[chosen], bounds, *(array[rows] for array in by_row)
        )
