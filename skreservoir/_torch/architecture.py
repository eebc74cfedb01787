"""The textbook model's network as plain values, so that saved models open without torch."""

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
    encoder : {"rnn", "mlp"}
        What reads a window's rows.
    step : float
        The spacing of the grid on which the path is found.
    """

    latent_dim: int
    hidden_units: int
    encoder: str
    encoder_units: int
    n_members: int
    step: float


@record("ode_sizes")
class Sizes:
    """The widths of the `Segments` that a network reads."""

    context: int
    regressors: int
    targets: int


@dataclass(frozen=True)
class Segments:
    """What the encoder reads of each window, and the rows that are decoded from it.

    Attributes
    ----------
    context : ndarray of shape (n_windows, length, n_inputs)
        For each row: 1, or 0 if it is padding; its time; the values; their masks; regressors.
    bounds : ndarray of shape (n_windows + 1,)
        Window ``i`` has the rows ``bounds[i]:bounds[i + 1]``.
    time : ndarray of shape (n_rows,)
        From the window's origin.
    regressors : ndarray of shape (n_rows, n_regressors)
    y : ndarray of shape (n_rows, n_targets)
        What should be decoded, NaN where unobserved.
    """

    context: Floats
    bounds: Ints
    time: Floats
    regressors: Floats
    y: Floats

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def owner(self) -> Ints:
        """The window of each row."""
        return np.repeat(np.arange(len(self)), np.diff(self.bounds))

    @property
    def sizes(self) -> Sizes:
        arrays = self.context, self.regressors, self.y
        return Sizes(*(array.shape[-1] for array in arrays))

    def take(self, chosen: Ints) -> Segments:
        lengths = np.diff(self.bounds)[chosen]
        bounds = np.append(0, np.cumsum(lengths))
        rows = np.repeat(self.bounds[chosen] - bounds[:-1], lengths) + np.arange(bounds[-1])
        by_row = self.time, self.regressors, self.y
        return Segments(self.context[chosen], bounds, *(array[rows] for array in by_row))
