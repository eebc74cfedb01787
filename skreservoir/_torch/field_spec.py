"""The learned field as plain values. Free of torch, so that saved models open without it."""

from __future__ import annotations

from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from skreservoir._saving.records import record
from skreservoir._typing import Floats, Ints

_MOST_PAIRED = 6
_MOST_OWN_WEIGHTS = 50
"""Each costs some evaluations of the user's module in each Gauss-Newton step."""


class Intervals(NamedTuple):
    """What acts on the state in each of n intervals. A jump is an interval of no duration."""

    start: Floats  # (n,), in steps
    duration: Floats  # (n,), in steps
    held: Floats  # (n, n_held): regressors, then static features
    kicks: Floats  # (n, n_kicks): the features of a jump

    def take(self, chosen: np.ndarray | slice) -> Intervals:
        return Intervals(*(values[chosen] for values in self))


@record("ode_own_module")
class OwnModule:
    """The user's module. It sees the time ``origin + step * t`` and the state in y's units."""

    module: Any
    origin: float
    step: float
    center: Floats
    scale: Floats

    @property
    def needs_adam(self) -> bool:
        return needs_adam(self.module)

    @property
    def n_weights(self) -> int:
        """The parameters that Gauss-Newton steps fit."""
        return 0 if self.needs_adam else _n_parameters(self.module)


def needs_adam(module: Any) -> bool:
    return _n_parameters(module) > _MOST_OWN_WEIGHTS


def _n_parameters(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters() if parameter.requires_grad)


@record("ode_field")
class FieldSpec:
    """``dz/dt = pace * (fixed @ z + readout @ features)``, and jumps by a readout of the kicks.

    The features are 1, z, the held inputs, z times each static one, products of z, the hidden
    units and the kicks.
    With an own effect, which is the last coordinate, each feature comes again, times that.

    Attributes
    ----------
    pace : float
        The typical rate of change, for each step.
    fixed : ndarray of shape (d, d)
    n_static, n_kicks : int
    centers, sharpness : ndarray of shape (n_units, d + n_held)
        A hidden unit is ``exp(-sum(sharpness * (input - center) ** 2))``, so it fades outside the
        data.
    coordinate, feature, group : ndarray of shape (n_weights,)
        Where each weight stands in the readout, and which weights share a prior variance.
    weights : ndarray of shape (n_weights + n_own_weights,)
        The last ones move the parameters of `own`.
    scepticism : ndarray of shape (n_groups,)
        Further degrees of freedom, which switch off a group that chance would explain.
    box : ndarray of shape (2, d) or None
        The range of the states seen. Beyond it, motion away from it dies out.
    """

    pace: float
    fixed: Floats
    n_static: int
    n_kicks: int
    centers: Floats
    sharpness: Floats
    has_own_effect: bool = False
    coordinate: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    feature: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    group: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    weights: Floats = field(default_factory=lambda: np.empty(0))
    scepticism: Floats = field(default_factory=lambda: np.empty(0))
    box: Floats | None = None
    own: OwnModule | None = None

    @property
    def size(self) -> int:
        return len(self.fixed)

    @property
    def n_held(self) -> int:
        return self.centers.shape[1] - self.size

    @property
    def pairs(self) -> Ints:
        """The coordinates whose products come with the units, for mass action: (2, n_pairs)."""
        size = self.size - self.has_own_effect
        return np.stack(np.triu_indices(size if len(self.centers) and size <= _MOST_PAIRED else 0))

    def readouts(self, weights: Floats) -> Floats:
        """Of shape (n_features, d, ...), from `weights` of shape (n_weights, ...)."""
        n_features = (
            1
            + self.size * (1 + self.n_static)
            + self.n_held
            + self.pairs.shape[1]
            + len(self.centers)
            + self.n_kicks
        )
        readouts = np.zeros((n_features * (1 + self.has_own_effect), self.size, *weights.shape[1:]))
        readouts[self.feature, self.coordinate] = weights[: len(self.feature)]
        return readouts

    @property
    def is_unmoved(self) -> bool:
        """Whether the user's module has weights here, and they are still as it gave them."""
        shifts = self.weights[len(self.feature) :]
        return bool(len(shifts)) and not shifts.any()

    @property
    def is_linear(self) -> bool:
        return not (len(self.centers) or self.has_own_effect or self.own)
