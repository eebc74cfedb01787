"""The learned field, and its flow over many short intervals at once, with derivatives."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from skreservoir._torch import fork_safe
from skreservoir._torch.field_spec import FieldSpec, Intervals, OwnModule
from skreservoir._torch.settings import Evaluations, Solver
from skreservoir._torch.solve import solve
from skreservoir._torch.tensors import CPU, to_array, to_tensor
from skreservoir._typing import Floats

Method = TypeVar("Method", bound=Callable[..., Any])

_MARGIN = 0.2
"""Outward motion dies out between one and two such shares of the range beyond it."""

_NUDGE = 1e-6


class Field(nn.Module):
    """The change of the state over each of many intervals, in a time that runs from 0 to 1."""

    def __init__(self, spec: FieldSpec, device: torch.device) -> None:
        super().__init__()
        self.spec, self.device = spec, device
        self.own = (
            UserField(spec.own, spec.weights[len(spec.feature) :], device) if spec.own else None
        )
        self.fixed = self.tensor(spec.pace * spec.fixed.T)
        # The exponent of a unit is linear in the inputs and their squares.
        exponent = np.hstack([2 * spec.sharpness * spec.centers, -spec.sharpness])
        self.exponent = self.tensor(exponent.T)
        self.pairs = torch.from_numpy(spec.pairs).to(device)
        self.offset = self.tensor(-(spec.sharpness * spec.centers**2).sum(axis=1))
        # An own effect's weights stand beside the shared ones, as further outputs.
        self.blocks = self.tensor(
            np.hstack(np.split(spec.readouts(spec.weights), 1 + spec.has_own_effect))
        )
        if spec.box is not None:
            width = np.maximum(np.ptp(spec.box, axis=0), 1e-9)
            self.middle = self.tensor(spec.box.mean(axis=0))
            self.margin = self.tensor(_MARGIN * width)
            self.edges = self.tensor(spec.box + 2 * _MARGIN * np.stack([-width, width])).unbind()

    def tensor(self, array: np.ndarray) -> Tensor:
        return to_tensor(array, self.device, torch.float64)

    def over(self, intervals: Intervals) -> Field:
        self.start = self.tensor(intervals.start)
        self.duration = self.tensor(intervals.duration[:, None])
        self.held, self.kicks = self.tensor(intervals.held), self.tensor(intervals.kicks)
        self.static = self.held[:, self.held.shape[1] - self.spec.n_static :]
        self.length = self.spec.pace * self.duration
        self.jumps = self.kicks @ self.blocks[len(self.blocks) - self.spec.n_kicks :]
        return self

    def features(self, z: Tensor) -> Tensor:
        rates = torch.cat([torch.ones_like(self.length), *self._terms(z)], dim=1).mul_(self.length)
        features = torch.cat([rates, self.kicks], dim=1)
        if self.spec.has_own_effect:
            return torch.cat([features, z[:, -1:] * features], dim=1)
        return features

    def _terms(self, z: Tensor) -> list[Tensor]:
        if self.spec.box is not None:
            z = z.clamp(*self.edges)
        inputs = torch.cat([z, self.held], dim=1) if self.held.shape[1] else z
        terms = [inputs]
        if self.spec.n_static:
            terms.append((z[:, :, None] * self.static[:, None]).flatten(1))
        if len(self.offset):
            terms.append(z[:, self.pairs[0]] * z[:, self.pairs[1]])
            powers = torch.cat([inputs, inputs.square()], dim=1)
            terms.append(torch.addmm(self.offset, powers, self.exponent).exp_())
        return terms

    def forward(self, t: Tensor, z: Tensor) -> Tensor:
        """The readout of `features`, taken term by term: building them would double the time."""
        rates, first = self.blocks[0], 1
        for term in self._terms(z):
            rates = torch.addmm(rates, term, self.blocks[first : (first := first + term.shape[1])])
        change = torch.addcmul(self.jumps, self.length, rates)
        if self.spec.has_own_effect:
            shared, own = change.chunk(2, dim=1)
            change = torch.addcmul(shared, own, z[:, -1:])
        if self.own:
            return change + self.duration * self.own(self.start + t * self.duration[:, 0], z)
        change = torch.addcmul(change, self.duration, z @ self.fixed)
        if self.spec.box is None:
            return change
        outward = (z - self.middle) * change.sign() * (self.duration != 0) / self.margin
        return change * (0.5 / _MARGIN + 2 - outward).clamp(0, 1)


class UserField(nn.Module):
    """A copy of the user's module, with `shifts` added to its parameters, on standardised z."""

    def __init__(self, own: OwnModule, shifts: Floats, device: torch.device) -> None:
        super().__init__()
        self.origin, self.step = own.origin, own.step
        self.module = copy.deepcopy(own.module).to(device, torch.float64).eval()
        self.center, self.scale = (
            to_tensor(v, device, torch.float64) for v in (own.center, own.scale)
        )
        for part in self.module.modules():
            for name, value in vars(part).items():
                if isinstance(value, Tensor) and value.is_floating_point():
                    setattr(part, name, value.to(device, torch.float64))
        self.free = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        self.first = [parameter.detach().clone() for parameter in self.free]
        self.shift(shifts)

    @torch.no_grad()
    def shift(self, shifts: Floats) -> None:
        """In units of each parameter's own first size, so that any units of time will do."""
        if len(shifts):
            parts = self.scale.new_tensor(shifts).split([first.numel() for first in self.first])
            for parameter, first, part in zip(self.free, self.first, parts, strict=True):
                parameter.copy_(first + part.view(first.shape) * first.abs().where(first != 0, 1.0))

    def forward(self, time: Tensor, z: Tensor) -> Tensor:
        # Each interval has a time of its own, and a module expects one time for its batch.
        rates = torch.vmap(self.module)(
            self.origin + self.step * time, (self.center + self.scale * z)[:, None]
        )
        # The smoother may try a state outside the module's domain, as a negative one in a log.
        return rates[:, 0].nan_to_num(0, 0, 0) * (self.step / self.scale)


def _isolated(method: Method) -> Method:
    """Shuts out the caller's modes. Autocast leaves double precision alone."""

    @wraps(method)
    def call(*args: Any) -> Any:
        with fork_safe(), torch.inference_mode(False), torch.no_grad():
            return method(*args)

    return cast(Method, call)


@_isolated
def check_module(own: OwnModule) -> None:
    field, size = UserField(own, np.empty(0), CPU), len(own.scale)
    advice = (
        f"dynamics.forward(t, z) must take z of shape (batch, {size}) and return that shape. Set "
        "latent_dim to the size of its state."
    )
    try:
        rates = torch.vmap(field.module)(
            field.scale.new_full((2,), own.origin), field.center.expand(2, 1, size)
        )
    except (RuntimeError, IndexError, TypeError, ValueError) as error:
        raise ValueError(
            f"{advice} Make new tensors from z, as with torch.zeros_like(z) or z.new_tensor(...), "
            f"and use torch.where in place of a branch on t or z. It raised: {error}"
        ) from error
    if rates.shape != (2, 1, size):
        raise ValueError(advice)


class Flow:
    """Arrays go in and out. States have the shape (n_intervals, d)."""

    @_isolated
    def __init__(
        self,
        spec: FieldSpec,
        solver: Solver,
        device: torch.device = CPU,
        evaluations: Evaluations | None = None,
    ) -> None:
        self.field, self.solver, self.evaluations = Field(spec, device), solver, evaluations
        self.middle = self.field.tensor(np.array(0.5))

    @_isolated
    def ends(self, intervals: Intervals, states: Floats) -> Floats:
        """The intervals are independent, so one call to the solver serves them all."""
        field = self.field.over(intervals)
        return to_array(
            solve(field, field.tensor(states), [0, 1], self.solver, self.evaluations)[1]
        )

    @_isolated
    def changes(self, intervals: Intervals, states: Floats) -> Floats:
        """The field at `states`, times each duration."""
        return to_array(self.field.over(intervals)(self.middle, self.field.tensor(states)))

    @_isolated
    def features(self, intervals: Intervals, states: Floats) -> Floats:
        return to_array(self.field.over(intervals).features(self.field.tensor(states)))

    @_isolated
    def by_state(self, intervals: Intervals, states: Floats) -> Floats:
        """The Jacobian of `changes`, of shape (n, d, d)."""
        with torch.enable_grad():
            z = self.field.tensor(states).requires_grad_()
            totals = self.field.over(intervals)(self.middle, z).sum(dim=0) + 0 * z.sum()
            rows = [torch.autograd.grad(total, z, retain_graph=True)[0] for total in totals]
        return to_array(torch.stack(rows, dim=1).nan_to_num(0, 0, 0))

    @_isolated
    def by_own_weight(self, intervals: Intervals, states: Floats) -> Floats:
        """The derivatives of `changes` by the weights of the user's module: (n, d, n_weights)."""
        spec, own = self.field.spec, self.field.own
        shifts, slopes = spec.weights[len(spec.feature) :], [np.empty((*states.shape, 0))]
        if own and len(shifts):
            usual = self.changes(intervals, states)
            for nudge in _NUDGE * np.eye(len(shifts)):
                own.shift(shifts + nudge)
                slopes.append((self.changes(intervals, states) - usual)[..., None] / _NUDGE)
            own.shift(shifts)
        return np.concatenate(slopes, axis=2)
