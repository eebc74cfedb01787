"""Run one statsforecast model on arrays, in statsforecast's own interpreter.

Usage: ``python statsforecast_worker.py JOB RESULT``, both pickles of plain values.
"""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np


def in_own_python(*job) -> dict:
    """The result of `run`, from the interpreter that the environment names."""
    python = os.environ.get("SKRESERVOIR_STATSFORECAST_PYTHON")
    if not python:
        raise SystemExit("Set SKRESERVOIR_STATSFORECAST_PYTHON: see docs/benchmarks/index.md.")
    one_thread = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "job"), Path(folder, "result")
        paths[0].write_bytes(pickle.dumps(job))
        command = [python, "-W", "ignore", __file__, *paths]
        subprocess.run(command, env=os.environ | one_thread, check=True)
        return pickle.loads(paths[1].read_bytes())


def run(model, settings, series, horizon, levels):
    """`series` is a list of (y, X, future X), with None for no regressors."""
    import statsforecast
    from statsforecast import models

    def fit_and_forecast(y, X, X_future):
        fitted = getattr(models, model)(**settings).fit(y, X)
        return fitted, fitted.predict(horizon, X_future)["mean"]

    fit_and_forecast(*series[0])  # The clock must not see first-call costs.
    means, quantiles, seconds = [], [], 0.0
    for one in series:
        start = time.perf_counter()
        fitted, mean = fit_and_forecast(*one)
        seconds += time.perf_counter() - start
        means.append(mean)
        if levels:
            quantiles.append(quantiles_of(fitted, horizon, levels))
    return {
        "mean": np.concatenate(means),
        "quantiles": np.concatenate(quantiles) if levels else None,
        "seconds": seconds,
        "version": f"statsforecast {statsforecast.__version__}",
    }


def quantiles_of(fitted, horizon, levels):
    widths = [round(abs(200 * level - 100)) for level in levels]
    bounds = fitted.predict(horizon, level=sorted(set(widths) - {0}))
    keys = [
        "mean" if width == 0 else f"{'lo' if level < 0.5 else 'hi'}-{width}"
        for level, width in zip(levels, widths, strict=True)
    ]
    return np.column_stack([bounds[key] for key in keys])


if __name__ == "__main__":
    job, result = map(Path, sys.argv[1:])
    result.write_bytes(pickle.dumps(run(*pickle.loads(job.read_bytes()))))
