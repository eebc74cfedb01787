"""Measuring a reservoir: how much of its input it recalls, and whether it forgets its start."""

from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import Bunch, check_array, check_random_state

from skreservoir._compat import Interval, validate_params
from skreservoir._echo_state.base import refuse_overflow, reservoir_of
from skreservoir._echo_state.regressor import EchoStateRegressor
from skreservoir._echo_state.transformer import ReservoirTransformer
from skreservoir._features.scaling import standardisation
from skreservoir._limits import MAX_HORIZON, MAX_UNITS
from skreservoir._reservoir import (
    Accumulator,
    Reservoir,
    accumulate,
    forgets_start,
    start_distances,
)
from skreservoir._time.rows import read_rows
from skreservoir._typing import Floats

__all__ = ["echo_state_property", "memory_capacity"]

_ESTIMATORS = [EchoStateRegressor, ReservoirTransformer]
_STEPS = [Interval(Integral, 2, MAX_HORIZON, closed="both")]
_SETTLING_STEPS = 1000


@validate_params(
    {
        "estimator": _ESTIMATORS,
        "max_delay": [Interval(Integral, 1, 2 * MAX_UNITS, closed="both"), None],
        "n_train": _STEPS,
        "n_test": _STEPS,
        "by_delay": ["boolean"],
        "random_state": ["random_state"],
    },
    prefer_skip_nested_validation=False,
)
def memory_capacity(
    estimator: EchoStateRegressor | ReservoirTransformer,
    *,
    max_delay: int | None = None,
    n_train: int = 5000,
    n_test: int = 1000,
    by_delay: bool = False,
    random_state: Any = 0,
) -> float | Floats:
    """How many past inputs a linear readout can recover from the reservoir.

    One input, uniform on [-0.8, 0.8], drives a reservoir with the estimator's settings. For each
    delay from 1, an unpenalised readout learns the input of that many steps ago. The capacity is
    the sum of the squared correlations on the test rows, and is at most the number of units,
    give or take chance.

    Parameters
    ----------
    estimator : EchoStateRegressor or ReservoirTransformer
        It need not be fitted, and is left as it is. A setting of "auto" takes its standard value.
    max_delay : int, default=None
        The longest delay; by default twice the number of units.
    n_train, n_test : int, default=5000 and 1000
        Rows for the readout, which should be several times the units, and for the score.
    by_delay : bool, default=False
        Return the terms of the sum.
    random_state : int, RandomState instance or None, default=0
        Draws the input.

    Returns
    -------
    float, or ndarray of shape (max_delay,)
    """
    estimator._validate_params()
    max_delay = max_delay or 2 * estimator.n_units * estimator.n_layers
    n_rows = _SETTLING_STEPS + n_train + n_test
    signal = check_random_state(random_state).uniform(-0.8, 0.8, max_delay + n_rows)
    windows = sliding_window_view(signal, max_delay + 1)[:, ::-1]
    inputs, delayed = windows[:, :1], windows[:, 1:]

    reservoir = _described(estimator, inputs)
    accumulator = Accumulator(reservoir.n_features, max_delay, solver="qr")
    train, test = slice(-n_test), slice(-n_test, None)
    states = accumulate(
        reservoir, accumulator, inputs[train], delayed[train], washout=_SETTLING_STEPS
    )
    refuse_overflow(states)
    recalled = reservoir.predict(inputs[test], accumulator.moments().solve(0.0), starts=states)[0]

    recalled, actual = recalled - recalled.mean(axis=0), delayed[test] - delayed[test].mean(axis=0)
    norms = (recalled**2).sum(axis=0) * (actual**2).sum(axis=0)
    scores = (recalled * actual).sum(axis=0) ** 2 / np.where(norms > 0, norms, 1.0)
    return scores if by_delay else float(scores.sum())


@validate_params(
    {"estimator": _ESTIMATORS, "X": ["array-like"], "n_steps": _STEPS},
    prefer_skip_nested_validation=False,
)
def echo_state_property(
    estimator: EchoStateRegressor | ReservoirTransformer, X: Any, *, n_steps: int = 1000
) -> Bunch:
    """Drive the reservoir from two far-apart states, and see whether the runs draw together.

    The answer depends on the input: a strong one can tame a spectral radius above 1. This is the
    measurement behind the :class:`~skreservoir.exceptions.EchoStateWarning` of ``fit``.

    Parameters
    ----------
    estimator : EchoStateRegressor or ReservoirTransformer
        If it is fitted, its own reservoir is measured; else the one that it would draw for X,
        with the standard value for a setting of "auto".
    X : array-like of shape (n_samples, n_features)
        Consecutive time steps, which are repeated as often as needed.
    n_steps : int, default=1000
        How many distances to return.

    Returns
    -------
    Bunch
        ``holds`` : bool
            Whether the start is forgotten, even if that takes longer than `n_steps`.
        ``distances`` : ndarray of shape (n_steps,)
            The distance between the runs after 0, 1, ... rows, relative to that at the start.
        ``washout`` : int or None
            The rows after which that stays under a thousandth, if there are so few.
    """
    if estimator.__sklearn_is_fitted__():
        inputs, reservoir = estimator._read(X).inputs, estimator.reservoir_
        # Fed-back outputs stay at their centre, which NaN stands for.
        inputs = np.pad(
            inputs, ((0, 0), (reservoir.n_inputs - inputs.shape[1], 0)), constant_values=np.nan
        )
    else:
        estimator._validate_params()
        rows = read_rows(X)
        inputs = check_array(rows.features, dtype=np.float64, input_name="X")[rows.order]
        reservoir = _described(estimator, inputs)
    distances = np.fromiter(islice(start_distances(reservoir, inputs), n_steps), np.float64)
    distances /= distances[0]
    washout = int(np.flatnonzero(distances >= 1e-3)[-1]) + 1
    return Bunch(
        holds=forgets_start(reservoir, inputs),
        distances=distances,
        washout=washout if washout < n_steps else None,
    )


def _described(estimator: EchoStateRegressor | ReservoirTransformer, inputs: Floats) -> Reservoir:
    center, scale = standardisation(inputs) if estimator.scale_inputs else (0.0, 1.0)
    return reservoir_of(estimator, inputs.shape[1], center=center, scale=scale)
