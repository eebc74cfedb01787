"""The one training loop. Weights come in and go out as NumPy arrays."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam
from tqdm import tqdm

from skreservoir._torch.settings import Schedule
from skreservoir._torch.solve import SolverError
from skreservoir._torch.tensors import Arrays, Tensors, to_array, to_tensors

Loss = Callable[[Tensors], Tensor]

_FAILURES = (SolverError, torch.linalg.LinAlgError)
_WARM_UP = 0.05
_DIVERGENCE_WINDOW = 7


@dataclass(frozen=True)
class Trained:
    """The best weights, and the losses on the way to them, averaged over members.

    `loss_curve` has an entry for each step taken. `held_out_curve` has one for the start and
    for each later look that gave a finite loss. `diverged` says that training stopped because the
    loss rose far above its start, or could not be computed.
    """

    weights: Arrays
    loss_curve: list[float]
    held_out_curve: list[float]
    diverged: bool


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    start: Arrays,
    loss: Loss,
    schedule: Schedule,
    device: torch.device,
    *,
    held_out_loss: Loss | None = None,
    n_members: int = 1,
    dtype: torch.dtype = torch.float32,
) -> Trained:
    """Minimise `loss` with Adam.

    Parameters
    ----------
    start : dict of ndarray
        The first weights. With several members, each array has a leading axis over them.
    loss : callable
        Takes the weights as tensors, draws its own minibatch, and returns a mean loss for each
        member. Members are clipped and selected each on its own.
    schedule : Schedule
    device : torch.device
    held_out_loss : callable, optional
        Like `loss`, but deterministic. Each member keeps the weights at which this was lowest,
        the first ones included. Without it the last weights are kept, or after a divergence
        those of the lowest training loss.
    n_members : int
    dtype : torch.dtype
    """
    state = _State(to_tensors(start, device, dtype), n_members)
    losses: list[float] = []
    held_out: list[float] = []
    stale_looks = 0
    diverged = False
    if held_out_loss:
        held_out.append(state.look(held_out_loss)[0])

    with tqdm(range(1, schedule.n_steps + 1), "Training", disable=not schedule.verbose) as steps:
        for step in steps:
            losses.append(state.step(loss, schedule, step, keep_best=held_out_loss is None))
            is_last = step == schedule.n_steps
            if (is_last or step >= _DIVERGENCE_WINDOW) and (diverged := _has_diverged(losses)):
                break
            if step % schedule.check_every and not is_last:
                continue
            shown = {"loss": losses[-1]}
            if held_out_loss:
                shown["held_out"], improved = state.look(held_out_loss)
                held_out.append(shown["held_out"])
                stale_looks = 0 if improved else stale_looks + 1
            steps.set_postfix(shown, refresh=False)
            if stale_looks == schedule.patience:
                break

    if not (held_out_loss or diverged):
        diverged = _is_blown_up(state.look(loss)[0], losses)
        if not diverged:
            state.best = state.flat
    return Trained(state.best_arrays(), _finite(losses), _finite(held_out), diverged)


class _State:
    """All weights as one matrix with a row a member, so that a step is a handful of calls."""

    def __init__(self, weights: Tensors, n_members: int) -> None:
        self.weights = weights
        self.leaves = [weight.requires_grad_() for weight in weights.values()]
        self.n_members = n_members
        self.flat = self._joined([leaf.detach() for leaf in self.leaves])
        self.views = self._parted(self.flat)
        self.mean = torch.zeros_like(self.flat)
        self.square = torch.zeros_like(self.flat)
        self.count = self.flat.new_zeros((), dtype=torch.float32)
        self.best = self.flat.clone()
        self.best_loss = self.flat.new_full((n_members,), math.inf)

    def step(self, loss: Loss, schedule: Schedule, step: int, keep_best: bool) -> float:
        """Take a step and return the loss before it, or stay put and return infinity."""
        try:
            values = loss(self.weights)
            total = values.sum()
            gradient = self._joined(torch.autograd.grad(total, self.leaves, materialize_grads=True))
        except _FAILURES:
            return math.inf
        with torch.no_grad():
            norms = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            mean_loss = total.item() / self.n_members
            if not math.isfinite(mean_loss + norms.sum().item()):
                return math.inf
            if keep_best:
                self._keep_improved(values)
            gradient /= (norms / schedule.max_norm).clamp_(min=1)
            # The Adam class would import torch's compiler, which takes longer than a small fit.
            adam(
                [self.flat],
                [gradient],
                [self.mean],
                [self.square],
                [],
                [self.count],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=_rate(schedule, step),
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
            for leaf, view in zip(self.leaves, self.views, strict=True):
                leaf.copy_(view)
        return mean_loss

    @torch.no_grad()
    def look(self, loss: Loss) -> tuple[float, bool]:
        """The mean loss, and whether any member is at its best so far."""
        try:
            values = loss(self.weights)
        except _FAILURES:
            return math.inf, False
        return values.mean().item(), bool(self._keep_improved(values).any())

    def best_arrays(self) -> Arrays:
        return dict(zip(self.weights, map(to_array, self._parted(self.best)), strict=True))

    def _keep_improved(self, values: Tensor) -> Tensor:
        improved = values.isfinite() & (values < self.best_loss)
        self.best_loss = torch.where(improved, values, self.best_loss)
        self.best = torch.where(improved[:, None], self.flat, self.best)
        return improved

    def _joined(self, parts: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
        rows = self.n_members
        return torch.cat([part.reshape(rows, part.numel() // rows) for part in parts], dim=1)

    def _parted(self, flat: Tensor) -> list[Tensor]:
        parts = flat.split([leaf.numel() // self.n_members for leaf in self.leaves], dim=1)
        return [part.view(leaf.shape) for part, leaf in zip(parts, self.leaves, strict=True)]


def _rate(schedule: Schedule, step: int) -> float:
    if not schedule.anneal:
        return float(schedule.learning_rate)
    rise = min(1.0, step / (_WARM_UP * schedule.n_steps))
    fall = (1 + math.cos(math.pi * (step - 1) / schedule.n_steps)) / 2
    return float(schedule.learning_rate) * rise * fall


def _has_diverged(losses: list[float]) -> bool:
    """Judged by a median, so that one awkward minibatch does not end a sound run."""
    return _is_blown_up(statistics.median_high(losses[-_DIVERGENCE_WINDOW:]), losses)


def _is_blown_up(loss: float, losses: list[float]) -> bool:
    first = next(filter(math.isfinite, losses), math.nan)
    return not loss < first + 2 * max(abs(first), 1.0)


def _finite(values: list[float]) -> list[float]:
    return list(filter(math.isfinite, values))
