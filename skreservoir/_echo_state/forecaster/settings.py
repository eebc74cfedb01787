"""The forecaster's parameters, as its two strategies take them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from skreservoir._echo_state.base import is_auto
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
        """Those of `values` whose parameter is "auto". A given array sets `n_units`."""
        for given in (self.reservoir[name] for name in ("leak_rate", "reservoir_weights")):
            if "n_units" in values and np.ndim(given) and np.shape(given)[-1] > 1:
                values = values | {"n_units": np.shape(given)[-1]}
        return {name: value for name, value in values.items() if is_auto(self.reservoir[name])}

    def allow_filter(self) -> bool:
        """Whether every setting that a loop behind a Kalman filter would ignore is left alone."""
        given = self.reservoir
        return (
            all(map(is_auto, (self.alpha, self.solver, self.washout)))
            and all(is_auto(given[name]) for name in ("n_units", "leak_rate", "spectral_radius"))
            and isinstance(given["reservoir_weights"], str)
            and (given["reservoir_weights"], given["activation"]) == ("orthogonal", "tanh")
            and given["n_layers"] == 1
            and bool(given["include_inputs"] and self.fit_intercept and self.scale_inputs)
            and not (given["squared_states"] or given["leak_inside"] or self.state_noise)
        )

    def draw(self, n_inputs: int, **values: Any) -> Reservoir:
        return make_reservoir(n_inputs, seed=self.seed, **self.reservoir | values)
