"""The parameters of `LatentODEForecaster` that shape a fit, and what a fit reports."""

from dataclasses import dataclass, field, fields
from typing import Any

from skreservoir._latent_ode.field.model import FieldModel
from skreservoir._latent_ode.model import LatentModel
from skreservoir._torch.field_spec import needs_adam
from skreservoir._torch.settings import FIXED_METHODS, Evaluations, Solver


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

    def idle(self) -> list[str]:
        """The parameters that cannot act with these dynamics and this solver."""
        names = {"rtol", "atol"} if self.method in FIXED_METHODS else set()
        if self.dynamics != "mlp":
            names |= {"encoder", "encoder_units", "n_members", "early_stopping", "adjoint"}
            if isinstance(self.dynamics, str) or not needs_adam(self.dynamics):
                names |= {"batch_size", "learning_rate"}
        if self.dynamics == "linear":
            names |= {each.name for each in fields(self)} - {
                "dynamics",
                "scaling",
                "window",
                "random_state",
            }
        if not isinstance(self.dynamics, str):
            names |= {"hidden_units"} | ({"scaling"} if self.scaling == "series" else set())
        if self.dynamics not in ("structured", "linear", "mlp"):
            names.add("season_length")
        return sorted(names)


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
