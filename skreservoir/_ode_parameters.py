"""What the two ODE estimators share: constraints on their parameters, and their warnings."""

import warnings
from numbers import Integral, Real
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from skreservoir._base import Idle
from skreservoir._compat import Interval, StrOptions
from skreservoir._torch.settings import ADAPTIVE_METHODS, FIXED_METHODS

POSITIVE = Interval(Real, 0, None, closed="neither")
COUNT = Interval(Integral, 1, None, closed="left")
SIZE = Interval(Integral, 1, 4096, closed="both")

CONSTRAINTS: dict[str, list[Any]] = {
    "method": [StrOptions(set(FIXED_METHODS | ADAPTIVE_METHODS))],
    "rtol": [POSITIVE],
    "atol": [POSITIVE],
    "adjoint": ["boolean"],
    "learning_rate": [POSITIVE],
    "max_iter": [COUNT],
    "warm_start": ["boolean"],
    "device": [str],
    "verbose": ["verbose"],
    "random_state": ["random_state"],
}


def idle_tolerances(method: str) -> Idle:
    if method in FIXED_METHODS:
        yield ("rtol", "atol"), f"with method={method!r}, whose steps are fixed"


def warn_of_divergence() -> None:
    warnings.warn(
        "Training diverged, and the best weights up to then were kept. Lower learning_rate, or "
        "with an adaptive method loosen rtol and atol.",
        ConvergenceWarning,
        stacklevel=2,
    )
