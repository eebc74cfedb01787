"""The latent ODE's network as plain values. Free of torch, so that saved models open without it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

N_BINS = 24
"""The feed-forward encoder reads a window as so many local means."""

_SINE_FREQUENCY = 2.0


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

    def first_weights(self, windows: Segments, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Each array has a leading axis over members, and a layer's last row is its bias."""
        latent, hidden, units = self.latent_dim, self.hidden_units, self.encoder_units
        n_summary, n_inputs = windows.summary.shape[1], windows.context.shape[2]
        _, n_targets, n_parts = windows.parts.shape
        layers = {"summary": [n_summary, units]} if n_summary else {}
        if self.encoder == "rnn":
            layers |= {"rnn_input": [n_inputs, units], "rnn": [units, units]}
        elif self.encoder == "mlp":
            layers["binned"] = [N_BINS * n_inputs, units, units]
        n_codes = n_summary + units * (bool(n_summary) + (self.encoder != "none"))
        n_codes += N_BINS * n_inputs * (self.encoder == "mlp")
        layers["posterior"] = [n_codes, 2 * latent]
        if self.is_sine:
            layers["field"] = [latent, hidden, hidden, latent]
            layers["decoder"] = [latent + windows.regressors.shape[1], n_targets]
        elif self.spin is None:
            layers["field"] = [latent, hidden, hidden, latent]
            layers["decoder"] = [latent + windows.regressors.shape[1], hidden, n_targets]
        else:
            layers["field"] = [latent, hidden, latent]
            layers["decoder"] = [latent, n_targets * n_parts]

        weights = {"noise": np.zeros((self.n_members, 2, n_targets))}
        for name, sizes in layers.items():
            for i, (fan_in, fan_out) in enumerate(pairwise(sizes)):
                limit = np.sqrt((1 if self.spin is None else 3) / fan_in)
                shape = (self.n_members, fan_in + 1, fan_out)
                weights[f"{name}{i}"] = rng.uniform(-limit, limit, shape)
        if self.is_sine:
            # The state starts out nearly at rest, with the targets as its first coordinates.
            weights["field0"] *= _SINE_FREQUENCY
            weights["field2"] *= 0.1
            weights["matrix"] = np.zeros((self.n_members, latent, latent))
            weights["posterior0"][:, -1, latent:] -= 1
            weights["decoder0"] *= 0
            weights["decoder0"][:, :latent] = np.eye(latent, n_targets)
            weights["noise"][:, 0] = -1
        if self.spin is not None:
            # The first forecast is exactly that of the linear part.
            weights["field1"] *= 0
            weights["decoder0"] *= 0
            weights["damping"] = np.zeros((self.n_members, 1, latent))
        return weights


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

    def take(self, chosen: Ints) -> Segments:
        lengths = np.diff(self.bounds)[chosen]
        bounds = np.append(0, np.cumsum(lengths))
        rows = np.repeat(self.bounds[chosen] - bounds[:-1], lengths) + np.arange(bounds[-1])
        by_row = self.time, self.parts, self.regressors, self.y, self.freedom
        return Segments(
            self.summary[chosen], self.context[chosen], bounds, *(array[rows] for array in by_row)
        )
