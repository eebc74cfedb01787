"""The forecaster's parameters, as its two strategies take them."""

from dataclasses import dataclass
from typing import Any, ClassVar

from skreservoir._reservoir import Reservoir, make_reservoir


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`reservoir` holds the arguments of `make_reservoir`, any of which may still be "auto"."""

    FROM_PARAMETERS: ClassVar = (
        *("alpha", "solver", "n_jobs"),
        *("washout", "scale_inputs", "state_noise", "fit_intercept"),
    )

    reservoir: dict[str, Any]
    seed: int
    alpha: Any
    solver: str
    n_jobs: int | None
    washout: int | str
    scale_inputs: bool
    state_noise: float
    fit_intercept: bool

    def left_open(self, values: dict[str, Any]) -> dict[str, Any]:
        """Those of `values` whose parameter is "auto"."""
        return {name: value for name, value in values.items() if is_auto(self.reservoir[name])}

    def draw(self, n_inputs: int, **values: Any) -> Reservoir:
        return make_reservoir(n_inputs, seed=self.seed, **self.reservoir | values)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
