"""The one training loop. It trains a module in place, and gives its weights as NumPy arrays."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from tqdm import tqdm

from skreservoir._torch.settings import Schedule
from skreservoir._torch.solve import SolverError
from skreservoir._torch.tensors import Arrays, full_precision, state_arrays

Loss = Callable[[], Tensor]

_FAILURES = (SolverError, torch.linalg.LinAlgError)
_WARM_UP = 0.05
"""The share of the steps over which the rate rises."""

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
    module: nn.Module,
    loss: Loss,
    schedule: Schedule,
    *,
    held_out_loss: Loss | None = None,
    n_members: int = 1,
) -> Trained:
    """Minimise `loss` with Adam.

    Parameters
    ----------
    module : Module
        With several members, each parameter has a leading axis over them.
    loss : callable
        Draws its own minibatch, and returns the module's mean loss for each member.
        Members are clipped and selected each on its own.
    schedule : Schedule
    held_out_loss : callable, optional
        Like `loss`, but deterministic. Each member keeps the weights at which this was lowest,
        the first ones included. Without it the last weights are kept, or after a divergence
        those of the lowest training loss.
    n_members : int
    """
    trainer = _Trainer(module, schedule, n_members)
    losses: list[float] = []
    held_out: list[float] = []
    stale_looks = 0
    diverged = False
    steps = tqdm(range(1, schedule.n_steps + 1), "Training", disable=not schedule.verbose)
    with steps, full_precision(trainer.best.device):
        if held_out_loss:
            held_out.append(trainer.look(held_out_loss)[0])
        for step in steps:
            losses.append(trainer.step(loss, keep_best=held_out_loss is None))
            is_last = step == schedule.n_steps
            if (is_last or step >= _DIVERGENCE_WINDOW) and (diverged := _has_diverged(losses)):
                break
            if step % schedule.check_every and not is_last:
                continue
            shown = {"loss": losses[-1]}
            if held_out_loss:
                shown["held_out"], improved = trainer.look(held_out_loss)
                held_out.append(shown["held_out"])
                stale_looks = 0 if improved else stale_looks + 1
            steps.set_postfix(shown, refresh=False)
            if stale_looks == schedule.patience:
                break
        if not (held_out_loss or diverged):
            diverged = _is_blown_up(trainer.look(loss)[0], losses)

    if held_out_loss or diverged:
        trainer.restore_best()
    return Trained(state_arrays(module), _finite(losses), _finite(held_out), diverged)


class _Trainer:
    """The optimiser, and each member's best weights so far."""

    def __init__(self, module: nn.Module, schedule: Schedule, n_members: int) -> None:
        self.parameters = list(module.parameters())
        # A user's module may hold a transposed matrix, of which there is no flat view.
        for parameter in self.parameters:
            parameter.data = parameter.data.contiguous()
        self.n_members = n_members
        self.optimizer = torch.optim.Adam(
            self.parameters, float(schedule.learning_rate), betas=(0.9, 0.99), fused=True
        )
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, partial(_rate, schedule))
        # Views with a row a member, which follow the optimiser's updates.
        self.weights = [parameter.detach().view(n_members, -1) for parameter in self.parameters]
        self.best = torch.cat(self.weights, dim=1)
        self.best_loss = [math.inf] * n_members

    def step(self, loss: Loss, keep_best: bool) -> float:
        """Take a step and return the loss before it, or stay put and return infinity."""
        self.optimizer.zero_grad()
        try:
            values = loss()
            values.sum().backward()
            mean_loss = values.detach().mean().item() if self._clip() else math.inf
        except _FAILURES:
            mean_loss = math.inf
        if not math.isfinite(mean_loss):
            # Adam passes over parameters without a gradient, and the schedule still moves on.
            self.optimizer.zero_grad()
            mean_loss = math.inf
        elif keep_best:
            self._keep_improved(values)
        self.optimizer.step()
        self.scheduler.step()
        return mean_loss

    @torch.no_grad()
    def look(self, loss: Loss) -> tuple[float, bool]:
        """The mean loss, and whether any member is at its best so far."""
        try:
            values = loss()
        except _FAILURES:
            return math.inf, False
        return values.mean().item(), self._keep_improved(values)

    def restore_best(self) -> None:
        parts = self.best.split([weight.shape[1] for weight in self.weights], dim=1)
        for weight, part in zip(self.weights, parts, strict=True):
            weight.copy_(part)

    def _clip(self) -> bool:
        """Clip each member's gradient to unit norm, and say whether all were finite."""
        gradients = [p.grad.view(self.n_members, -1) for p in self.parameters if p.grad is not None]
        norms = torch.linalg.vector_norm(torch.cat(gradients, dim=1), dim=1, keepdim=True)
        largest = norms.max().item()
        if largest > 1:
            excess = norms.clamp(min=1)
            for gradient in gradients:
                gradient /= excess
        return math.isfinite(largest)

    def _keep_improved(self, values: Tensor) -> bool:
        improved = False
        for member, value in enumerate(values.view(-1).tolist()):
            if -math.inf < value < self.best_loss[member]:
                self.best_loss[member], improved = value, True
                torch.cat([weight[member] for weight in self.weights], out=self.best[member])
        return improved


def _rate(schedule: Schedule, n_taken: int) -> float:
    """The share of the peak learning rate for the step after so many."""
    if not schedule.anneal:
        return 1.0
    rise = min(1.0, (n_taken + 1) / (_WARM_UP * schedule.n_steps))
    return rise * (1 + math.cos(math.pi * n_taken / schedule.n_steps)) / 2


def _has_diverged(losses: list[float]) -> bool:
    """Judged by a median, so that one awkward minibatch does not end a sound run."""
    return _is_blown_up(statistics.median_high(losses[-_DIVERGENCE_WINDOW:]), losses)


def _is_blown_up(loss: float, losses: list[float]) -> bool:
    first = next(filter(math.isfinite, losses), math.nan)
    return not loss < first + 2 * max(abs(first), 1.0)


def _finite(values: list[float]) -> list[float]:
    return list(filter(math.isfinite, values))
