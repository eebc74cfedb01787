"""Choices of solver and of training. Free of torch, so that saved models open without it."""

from dataclasses import dataclass

from skreservoir._saving.records import record

FIXED_METHODS = frozenset({"euler", "midpoint", "heun2", "heun3", "rk4"})
ADAPTIVE_METHODS = frozenset({"adaptive_heun", "fehlberg2", "bosh3", "dopri5", "dopri8"})


@record("ode_solver")
class Solver:
    """How to integrate.

    Attributes
    ----------
    method : str
        The name of a torchdiffeq solver.
    step_size : float or None
        The longest step of a fixed-step method. With None it steps from each time to the next.
    rtol, atol : float
        The tolerances of an adaptive method.
    adjoint : bool
        Find gradients by solving the adjoint equation, not from a record of every step.
    """

    method: str = "rk4"
    step_size: float | None = None
    rtol: float = 1e-3
    atol: float = 1e-4
    adjoint: bool = False


@dataclass
class Evaluations:
    """Running counts of calls to a field: to solve it, and to solve its adjoint equation."""

    forward: int = 0
    backward: int = 0


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How to train.

    Attributes
    ----------
    n_steps : int
        The most steps of Adam.
    learning_rate : float
        The peak rate.
    anneal : bool
        Have the rate rise briefly and then fall along a cosine, rather than stay constant.
    check_every : int
        Steps between two looks at the held-out loss.
    patience : int or None
        Stop after this many looks in which no member has improved.
    verbose : bool
        Show a progress bar.
    """

    n_steps: int
    learning_rate: float
    anneal: bool = True
    check_every: int = 10
    patience: int | None = None
    verbose: bool = False
