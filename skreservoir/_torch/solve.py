"""The one call to torchdiffeq: counted, bounded in work, and never silently non-finite."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from skreservoir._limits import MAX_SOLVER_STEPS
from skreservoir._torch.settings import FIXED_METHODS, Evaluations, Solver

# Its Butcher tableaux are made on import, on whichever device is the default just then.
with torch.device("cpu"):
    import torchdiffeq

# An adaptive solve that needs more evaluations than this has met a stiff or exploding field.
_BASE_EVALUATIONS = 3000
_EVALUATIONS_PER_TIME = 200
# Fehlberg's two estimates nearly agree, so their difference understates the error by about this.
_UNDERSTATEMENT = {"fehlberg2": 64}


class SolverError(ValueError):
    """The equation could not be solved. Training takes this as a failed step."""


def solve(
    field: nn.Module,
    start: Tensor,
    times: ArrayLike,
    solver: Solver,
    evaluations: Evaluations | None = None,
) -> Tensor:
    """Integrate ``d state / dt = field(t, state)``.

    Parameters
    ----------
    field : Module
        Takes a scalar time and a state, and returns a tensor of the state's shape.
        The adjoint gives a gradient to its parameters, and to no other tensor that it reads.
    start : Tensor of any shape
        The state at ``times[0]``.
    times : array-like of shape (n_times,)
        Strictly rising or strictly falling. They are cast to the state's dtype, so measure them
        from a near origin. Every method but "dopri5" lands on each of them.
    solver : Solver
    evaluations : Evaluations, optional
        Counts to add to.

    Returns
    -------
    Tensor of shape (n_times, *start.shape)
    """
    grid = torch.tensor(np.array(times, dtype=float), dtype=start.dtype, device=start.device)
    counted = _CountedField(field, evaluations or Evaluations())
    options: dict[str, Any] = {}
    if solver.method not in FIXED_METHODS:
        counted.budget = _BASE_EVALUATIONS + _EVALUATIONS_PER_TIME * len(grid)
        counted.callback_step = counted.callback_step_adjoint = _check_step
        if solver.method != "dopri5":
            # The others interpolate between steps far less exactly than they step.
            options["step_t"] = grid
    elif solver.step_size is not None:
        options["grid_constructor"] = partial(_subdivided, solver.step_size)

    integrate = torchdiffeq.odeint
    if solver.adjoint and torch.is_grad_enabled():
        integrate = partial(torchdiffeq.odeint_adjoint, adjoint_params=tuple(field.parameters()))
    tightening = _UNDERSTATEMENT.get(solver.method, 1)
    path = integrate(
        counted,
        start,
        grid,
        method=solver.method,
        rtol=solver.rtol / tightening,
        atol=solver.atol / tightening,
        options=options,
    )
    counted.turn_back()
    # Each step adds to the state, so a value that is not finite stays so until the end.
    _check_finite(path.detach()[-1])
    return path


class _CountedField:
    callback_step: Callable[..., None]
    callback_step_adjoint: Callable[..., None]

    def __init__(self, field: nn.Module, evaluations: Evaluations) -> None:
        self.field = field
        self.evaluations = evaluations
        self.budget = float("inf")
        self.spent = 0
        self.is_forward = True

    def turn_back(self) -> None:
        """Any later call comes from the adjoint, which has a budget of its own."""
        self.spent = 0
        self.is_forward = False

    def __call__(self, time: Tensor, state: Tensor) -> Tensor:
        self.spent += 1
        if self.spent > self.budget:
            raise SolverError(
                f"The solver did not finish in {self.budget} evaluations of the dynamics. "
                'Loosen rtol and atol, or use method="rk4".'
            )
        if self.is_forward:
            self.evaluations.forward += 1
        else:
            self.evaluations.backward += 1
        return self.field(time, state)


def _subdivided(step_size: float, _field: object, _start: Tensor, times: Tensor) -> Tensor:
    """Cut each interval into equal steps. torchdiffeq's own grid would interpolate linearly."""
    nodes = times.cpu().numpy().astype(float)
    # The slack keeps rounding from adding a step.
    counts = np.ceil(np.abs(np.diff(nodes)) / step_size * (1 - 1e-3))
    if counts.sum() > MAX_SOLVER_STEPS:
        raise ValueError(
            f"The solver would take {counts.sum():.3g} steps, and the limit is "
            f"{MAX_SOLVER_STEPS:,}. Raise step_size."
        )
    positions = np.concatenate([[0], np.cumsum(counts)])
    return times.new_tensor(np.interp(np.arange(positions[-1] + 1), positions, nodes))


def _check_step(time: Tensor, state: Tensor | tuple[Tensor, ...], step: Tensor) -> None:
    """Get ahead of the assertions that torchdiffeq makes before each adaptive step."""
    for part in state if isinstance(state, tuple) else (state,):
        _check_finite(part)
    if not time.abs() + step > time.abs():
        raise SolverError(
            'The solver\'s step shrank to nothing. Loosen rtol and atol, or use method="rk4".'
        )


def _check_finite(state: Tensor) -> None:
    if not state.isfinite().all():
        raise SolverError(
            "The state of the ODE overflowed. Check the input for values far outside the "
            "training data, or fit again with a lower learning_rate or step_size."
        )
