"""Training a user's module with Adam, on short segments that start from the smoothed path."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from skreservoir._torch import fork_safe
from skreservoir._torch.field_spec import Intervals, OwnModule
from skreservoir._torch.flow import Flow
from skreservoir._torch.settings import Schedule
from skreservoir._torch.solve import solve
from skreservoir._torch.training import train
from skreservoir._typing import Floats, Ints

_SEGMENT = 6
"""The intervals that are solved from each start."""


@fork_safe()
@torch.inference_mode(False)
def trained_module(
    flow: Flow,
    intervals: Intervals,
    path: Floats,
    y: Floats,
    bounds: Ints,
    schedule: Schedule,
    batch_size: int,
    rng: np.random.Generator,
) -> tuple[OwnModule, bool]:
    """The module, and whether training diverged. Each array has an entry for each node."""
    field, stops = flow.field, np.repeat(bounds[1:], np.diff(bounds))
    assert field.own is not None
    assert field.spec.own is not None
    starts = np.flatnonzero(~np.isnan(y).all(axis=1))

    def loss() -> Tensor:
        first = rng.choice(starts, batch_size)
        state, squares = field.tensor(path[first]), []
        for ahead in range(1, _SEGMENT + 1):
            nodes = np.minimum(first + ahead, stops[first] - 1)
            is_inside = first + ahead < stops[first]
            state = solve(
                field.over(intervals.take(nodes)), state, [0, 1], flow.solver, flow.evaluations
            )[1]
            misses = state[:, : y.shape[1]] - field.tensor(np.nan_to_num(y[nodes]))
            squares.append(misses.square() * field.tensor(~np.isnan(y[nodes]) & is_inside[:, None]))
        return torch.stack(squares).mean()

    diverged = train(field.own.module, loss, schedule).diverged
    return replace(field.spec.own, module=field.own.module.cpu()), diverged
