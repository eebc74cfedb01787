"""The parameters that all reservoir estimators share, and the reservoir that they describe."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skreservoir._base import Idle, level_of_caller
from skreservoir._compat import Interval, StrOptions
from skreservoir._reservoir import Reservoir, automatic_washout, forgets_start, make_reservoir
from skreservoir._reservoir.build import INPUT_WEIGHTS
from skreservoir._reservoir.kernel import ACTIVATIONS
from skreservoir._reservoir.readout import SOLVERS
from skreservoir._reservoir.weights import MATRICES
from skreservoir._typing import Floats, Ints
from skreservoir.exceptions import EchoStateWarning

NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
_COUNT = Interval(Integral, 1, None, closed="left")

RESERVOIR_CONSTRAINTS: dict[str, list[Any]] = {
    "n_units": [_COUNT],
    "leak_rate": [Interval(Real, 0, 1, closed="right"), "array-like"],
    "spectral_radius": [NOT_NEGATIVE],
    "input_scaling": [NOT_NEGATIVE, "array-like"],
    "bias_scaling": [NOT_NEGATIVE],
    "n_layers": [_COUNT],
    "reservoir_weights": [StrOptions(set(MATRICES)), "array-like", "sparse matrix"],
    "input_weights": [StrOptions(set(INPUT_WEIGHTS)), "array-like", "sparse matrix"],
    "activation": [StrOptions(set(ACTIVATIONS))],
    "leak_inside": ["boolean"],
    "squared_states": ["boolean"],
    "include_inputs": ["boolean"],
}

STANDARD = {"leak_rate": 1.0, "spectral_radius": 0.9, "input_scaling": 0.2, "bias_scaling": 0.7}
"""What "auto" means where nothing is searched."""

_CONSTRAINTS = RESERVOIR_CONSTRAINTS | {
    "alpha": [NOT_NEGATIVE],
    "washout": [Interval(Integral, 0, None, closed="left"), StrOptions({"auto"})],
    "solver": [StrOptions(set(SOLVERS))],
    "state_noise": [NOT_NEGATIVE],
    "scale_inputs": ["boolean"],
    "random_state": ["random_state"],
}


def constraints(*names: str) -> dict[str, list[Any]]:
    """The constraints on the named shared parameters, for ``_parameter_constraints``."""
    return {name: _CONSTRAINTS[name] for name in names}


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def seed_from(random_state: Any) -> int:
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def reservoir_of(estimator: Any, n_inputs: int, **overrides: Any) -> Reservoir:
    """The reservoir that `estimator`'s parameters describe. `overrides` go to `make_reservoir`."""
    given = vars(estimator)
    settings = {name: given[name] for name in RESERVOIR_CONSTRAINTS if name in given} | overrides
    settings |= {name: STANDARD[name] for name in STANDARD if is_auto(settings.get(name))}
    if "seed" not in settings:
        settings["seed"] = seed_from(estimator.random_state)
    return make_reservoir(n_inputs, **settings)


def idle_in_reservoir(estimator: Any) -> Idle:
    """The parameters that given weights or leak rates leave nothing to do, and their grids."""
    given = vars(estimator)
    if not isinstance(given.get("reservoir_weights", ""), str):
        yield ("spectral_radius", "spectral_radii"), "on a matrix given as reservoir_weights"
    # The weights of fed-back outputs are still drawn.
    if not isinstance(given.get("input_weights", ""), str) and not given.get("feedback"):
        yield ("input_scaling", "input_scalings"), "on a matrix given as input_weights"
    if given.get("leak_inside") and np.all(np.asarray(given.get("leak_rate"), object) == 1):
        yield ["leak_inside"], "with leak_rate=1"


def washout_rows(
    washout: int | str, reservoir: Reservoir, lengths: Ints, *, strict: bool = True
) -> Ints:
    """The rows to leave out at the start of each sequence. `strict` refuses to leave out all."""
    if isinstance(washout, str):
        return automatic_washout(reservoir, lengths)
    if strict and washout >= lengths.max():
        raise ValueError(
            f"washout={washout} leaves nothing to learn from n_samples={lengths.max()} rows. "
            "Lower it, or use washout='auto'."
        )
    return np.full(len(lengths), washout, dtype=np.int64)


def refuse_overflow(states: Floats) -> None:
    """For states, or sums of them."""
    if not np.isfinite(states).all():
        raise ValueError("The states overflowed. Lower spectral_radius, or use activation='tanh'.")


def warn_unless_start_is_forgotten(reservoir: Reservoir, inputs: Floats) -> None:
    if not forgets_start(reservoir, inputs):
        warnings.warn(
            "The reservoir does not forget its start on these inputs, so its states are not a "
            "function of them alone. Lower spectral_radius (or scale down reservoir_weights), "
            "or raise input_scaling.",
            EchoStateWarning,
            stacklevel=level_of_caller(),
        )
