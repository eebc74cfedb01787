"""Real subjects: drug levels, liver tests, intensive care and walks, each beside a plain rule."""

import numpy as np
import pandas as pd

from benchmarks.ode_run import Run, one_thread, rmse
from benchmarks.report import data_path

LIVER_TESTS = ["bili", "albumin", "ast", "protime", "platelet"]


def populations(run: Run) -> tuple[pd.DataFrame, str]:
    rows = []
    for task in (_theophylline, _phenobarbital, _liver, _intensive_care, _walks):
        with one_thread() as clock:
            results = task(run.forecaster())
        rows += [[*result, clock.seconds] for result in results]
    columns = ["Data", "Error", "Latent ODE", "Plain rule", "Its error", "Seconds"]
    return pd.DataFrame(
        rows, columns=columns
    ), "Processor seconds on one thread, to fit and predict."


def _read(name: str, keys: list[str]) -> pd.DataFrame:
    return pd.read_csv(data_path(f"dynamics/{name}")).set_index(keys)


def _last(seen: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    return seen.groupby(level=0).last().reindex(asked.index, level=0).fillna(0)


def _rmse(actual, forecast) -> float:
    return float(np.sqrt(np.nanmean((np.asarray(actual) - np.asarray(forecast)) ** 2)))


def _theophylline(model) -> list:
    table = _read("theoph.csv", ["Subject", "Time"])
    X, y, visit = table[["Wt", "Dose"]], table["conc"], table.groupby(level=0).cumcount()
    is_new = table.index.isin([4, 8, 12], level=0)
    given, asked = is_new & (visit < 3), is_new & (visit >= 3)
    forecast = model.fit(X[~is_new], y[~is_new]).update(X[given], y[given]).predict(X[asked])
    curve = visit[asked].map(y[~is_new].groupby(visit).mean())
    return [["Theophylline", "RMSE", rmse(y[asked], forecast), "Mean curve", rmse(y[asked], curve)]]


def _phenobarbital(model) -> list:
    table = _read("phenobarb.csv", ["Subject", "time"])
    X, y = table[["Wt", "Apgar", "dose"]].fillna(0), table["conc"]
    count = y.notna().groupby(level=0).cumsum()
    asked = y.notna() & (count == count.groupby(level=0).transform("max")) & (count > 1)
    forecast = model.fit(X, y.mask(asked)).predict(X[asked])
    last = rmse(y[asked], _last(y.mask(asked), y[asked]))
    return [["Phenobarbital", "RMSE", rmse(y[asked], forecast), "Last value", last]]


def _liver(model) -> list:
    y = np.log(_read("pbcseq.csv", ["id", "day"])[LIVER_TESTS])
    y, visit = (y - y.mean()) / y.std(), y.groupby(level=0).cumcount()
    n_visits, is_new = (
        visit.groupby(level=0).transform("size"),
        y.index.get_level_values(0) % 4 == 0,
    )
    is_last, is_long = ~is_new & (visit == n_visits - 1) & (n_visits >= 3), is_new & (n_visits >= 4)
    seen, given = y[~is_new & ~is_last], y[is_long & (visit < 2)]
    model.fit(seen.index, seen).update(given.index, given)
    tasks = {
        "last visit": (seen, y[is_last]),
        "new subjects": (given, y[is_long & visit.between(2, 4)]),
    }
    return [
        [
            f"Liver tests, {name}",
            "RMSE",
            _rmse(asked, model.predict(asked.index)),
            "Last value",
            _rmse(asked, _last(known, asked)),
        ]
        for name, (known, asked) in tasks.items()
    ]


def _intensive_care(model) -> list:
    y = _read("icu.csv.gz", ["stay", "minute"])
    y = y.clip(y.quantile(0.005), y.quantile(0.995), axis=1)
    y, (stay, minute) = (y - y.mean()) / y.std(), map(y.index.get_level_values, (0, 1))
    is_new = pd.factorize(stay)[0] >= 3200
    seen, asked = y[~is_new], y[is_new & (minute >= 1440)]
    given = y[is_new].mask(pd.Series(minute[is_new] >= 1440, y.index[is_new]), axis=0)
    forecast = model.fit(seen.index, seen).update(given.index, given).predict(asked.index)
    ours, last = (((asked - each) ** 2).mean().mean() for each in (forecast, _last(given, asked)))
    return [["Intensive care", "MSE", ours, "Last value", last]]


def _walks(model) -> list:
    model.set_params(dynamics="neural", latent_dim=6)
    arrays = np.load(data_path("dynamics/mocap35.npz"))
    train, test = arrays["train"], arrays["test"]
    y = pd.concat(dict(enumerate(map(pd.DataFrame, [*train, *test]))))
    walk, frame = map(y.index.get_level_values, (0, 1))
    seen, given, asked = (
        y[rows]
        for rows in (
            walk < len(train),
            (walk >= len(train)) & (frame < 3),
            (walk >= len(train)) & (frame >= 3),
        )
    )
    forecast = model.fit(seen.index, seen).update(given.index, given).predict(asked.index)
    nearest = train[((test[:, None, :3] - train[:, :3]) ** 2).sum(axis=(2, 3)).argmin(axis=1)]
    return [
        [
            "Walks",
            "MSE",
            rmse(asked, forecast) ** 2,
            "Nearest walk",
            rmse(test[:, 3:], nearest[:, 3:]) ** 2,
        ]
    ]
