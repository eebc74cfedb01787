"""The time of every public method, bare and in a Pipeline, on arrays and on pandas."""

import copy
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skreservoir
from benchmarks.report import median_seconds, write_table

SIZES = (60, 5_000, 500_000)
SLOW_FIT = 10.0
HORIZON = 14
SEED = 20270102
FORMS = ("arrays", "pandas", "Pipeline, arrays", "Pipeline, pandas")
ESTIMATORS = [n for n in skreservoir.__all__ if not re.search("[Pp]ipeline|Hierarchical", n)]


def make_data(n_rows: int, classify: bool) -> tuple[pd.DataFrame, pd.Series]:
    """Hourly load with a daily cycle, a wandering level and two regressors."""
    rng = np.random.default_rng(SEED)
    index = pd.date_range("1960-01-04", periods=n_rows, freq="h")
    X = pd.DataFrame({"price": rng.normal(size=n_rows), "event": rng.random(n_rows) < 0.1}, index)
    level = lfilter([1], [1, -0.98], rng.normal(size=n_rows))
    y = 100 + 20 * np.sin(index.hour.to_numpy() * np.pi / 12) + level
    y = y - 4 * X["price"] + 9 * X["event"] + rng.normal(0, 3, n_rows)
    return X.astype(float), (y > y.median()).astype(int) if classify else y


def calls(model, X, y, X_next, y_next) -> Iterator[tuple[str, Callable[[], object]]]:
    """Each public method. A Pipeline lacks some, and those that change a model get a copy."""
    ahead = hasattr(model[-1] if hasattr(model, "steps") else model, "forecast")
    asked, actual = (X_next[:HORIZON], y_next[:HORIZON]) if ahead else (X_next, y_next)
    arguments = {
        **dict.fromkeys(["predict", "predict_proba", "predict_quantiles"], (asked,)),
        **dict.fromkeys(["transform", "latent_path"], (asked,)),
        **dict.fromkeys(["forecast", "forecast_quantiles", "sample", "explain"], (HORIZON, asked)),
        "score": (asked, actual),
        "impute": (),
        "future_frame": (HORIZON,),
        "update": (asked, actual) if ahead else (asked,),
        "partial_fit": (asked, actual),
        "fit_transform": (X, y),
    }
    for name, values in arguments.items():
        if hasattr(model, name):
            own = copy.deepcopy if name == "fit_transform" else lambda model: model
            own = shallow_copy if name in ("update", "partial_fit") else own
            yield name, lambda name=name, values=values, own=own: getattr(own(model), name)(*values)


def shallow_copy(model):
    """Estimators rebind their arrays, so a copy may share them."""
    model = copy.copy(model)
    if hasattr(model, "steps"):
        model.steps = [(name, copy.copy(step)) for name, step in model.steps]
    return model


def seconds(work: Callable[[], object]) -> float:
    """The median of five runs, or one run if that takes over a fifth of a second."""
    start = time.perf_counter()
    work()
    once = time.perf_counter() - start
    return once if once > 0.2 else median_seconds(work, warm_up=False)


def time_form(name: str, n_rows: int, form: str) -> dict[str, float]:
    model = getattr(skreservoir, name)()
    X, y = make_data(2 * n_rows, is_classifier(model))
    if "arrays" in form:
        X, y = X.to_numpy(), y.to_numpy()
    if "Pipeline" in form:
        scaler = StandardScaler().set_output(transform="pandas" if "pandas" in form else "default")
        make = skreservoir.make_forecast_pipeline if hasattr(model, "forecast") else make_pipeline
        model = make(scaler, model)
    train = X[:n_rows], y[:n_rows]
    times = {"fit": seconds(lambda: model.fit(*train))}
    return times | {
        call: seconds(work) for call, work in calls(model, *train, X[n_rows:], y[n_rows:])
    }


def run(name: str) -> None:
    time_form(name, 600, "pandas")
    rows: dict[str, dict[str, str]] = {}
    for n_rows in SIZES:
        by_form = [time_form(name, n_rows, FORMS[0])]
        if by_form[0]["fit"] < SLOW_FIT:
            by_form += [time_form(name, n_rows, form) for form in FORMS[1:]]
        for method in by_form[0]:
            cells = (
                f"{float(f'{1e3 * times[method]:.2g}'):g}" for times in by_form if method in times
            )
            rows.setdefault(method, {"Method": f"`{method}`"})[f"{n_rows:,} rows"] = " / ".join(
                cells
            )
    write_table(f"methods_{name}", pd.DataFrame(rows.values()), ["pandas"], f"Seed {SEED}.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for estimator in sys.argv[1:] or ESTIMATORS:
        run(estimator)
