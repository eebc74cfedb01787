"""What the neural ODE benchmarks share: a run's options, one-thread timing and the peers' cache."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace

import joblib
import numpy as np
import torch
from threadpoolctl import threadpool_limits

import skreservoir
from benchmarks.scores import CACHE

cached = joblib.Memory(CACHE / "odes", verbose=0).cache


@dataclass(frozen=True)
class Run:
    """`changes` override the estimator's settings, for trials."""

    n_seeds: int
    validation: bool
    peers: bool
    changes: dict

    def forecaster(self, **settings):
        return skreservoir.LatentODEForecaster(**settings | self.changes)


@contextmanager
def one_thread() -> Iterator[SimpleNamespace]:
    """Time a block in processor seconds, which other jobs on the machine hardly disturb."""
    clock = SimpleNamespace()
    n_threads = torch.get_num_threads()
    with threadpool_limits(1):
        torch.set_num_threads(1)
        start = time.process_time()
        yield clock
        clock.seconds = time.process_time() - start
    torch.set_num_threads(n_threads)


def rmse(actual, forecast) -> float:
    return float(np.sqrt(np.mean((np.asarray(actual) - np.asarray(forecast)) ** 2)))


def listed(settings: dict) -> str:
    return "`" + ", ".join(f"{name}={value!r}" for name, value in settings.items()) + "`"
