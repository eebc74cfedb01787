"""The parameters of `LatentODEForecaster` that shape a fit, and what a fit reports."""

from dataclasses import dataclass, field
from typing import Any

from skreservoir._latent_ode.field.model import FieldModel
from skreservoir._latent_ode.model import LatentModel
from skreservoir._torch.settings import Evaluations, Solver


@dataclass(frozen=True, kw_only=True)
class Settings:
    dynamics: Any
    scaling: str
    window: float | None
    step_size: float | None
    latent_dim: int | str
    hidden_units: int | str
    encoder: str
    encoder_units: int
    n_members: int
    method: str
    rtol: float
    atol: float
    adjoint: bool
    max_iter: int
    batch_size: int
    learning_rate: float
    early_stopping: bool
    device: str
    verbose: int
    random_state: Any

    @property
    def solver(self) -> Solver:
        return Solver(self.method, None, self.rtol, self.atol, self.adjoint)


def given(value: int | str) -> int | None:
    """None for "auto"."""
    return None if isinstance(value, str) else value


@dataclass(frozen=True)
class Fit:
    """A model and how it came about. Lengths are in steps."""

    model: LatentModel | FieldModel
    periods: tuple[float, ...]
    window: float
    step_size: float
    loss_curve: list[float]
    held_out_curve: list[float] = field(default_factory=list)
    evaluations: Evaluations = field(default_factory=Evaluations)
