"""HierarchicalForecaster beside the sum of the items' forecasts: accuracy, coverage and cost.

python -m benchmarks.hierarchy [accuracy] [validation] [cost]
"""

import argparse
import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context

import numpy as np
import pandas as pd

from benchmarks.demand_data import TASKS, Task, load
from benchmarks.report import write_table
from benchmarks.scale import HORIZON, make_panel
from skreservoir import EchoStateForecaster, HierarchicalForecaster


@dataclass(frozen=True)
class Grouping:
    """`earlier` windows come before the test windows, and serve to choose designs."""

    keys: list[str]
    levels: list[list[str]]
    earlier: int


GROUPINGS = {
    "australian_tourism": Grouping(
        ["state", "purpose", "area"],
        [[], ["state"], ["purpose"], ["area"], ["state", "purpose"]],
        5,
    ),
    "bakery": Grouping(["store", "product"], [[], ["store"], ["product"]], 12),
    "orange_juice": Grouping(["store", "brand"], [[], ["store"], ["brand"]], 6),
    "m5_sample": Grouping(["store", "item"], [[], ["store"], ["department"], ["item"]], 6),
}
BAND = [0.1, 0.9]


def cuts(name: str, is_test: bool) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """The rows before and in each window. Earlier windows overlap where the data is short."""
    task, table = TASKS[name], load(name)
    if name == "australian_tourism":
        table = table[table["series"].str.count("-") == 2].copy()
        table[GROUPINGS[name].keys] = table["series"].str.split("-", expand=True)
    table = table.drop(columns="series")
    step = table["time"].rank(method="dense").to_numpy() - 1
    end, n_windows, stride = int(step.max()) + 1, task.n_windows, task.horizon
    if not is_test:
        end, n_windows = end - n_windows * stride, GROUPINGS[name].earlier
        stride = min(stride, end // 2 // n_windows)
    for start in end - stride * np.arange(n_windows, 0, -1):
        is_ahead = (step >= start) & (step < min(start + task.horizon, end))
        yield table[step < start], table[is_ahead & table["y"].notna()]


def fitted(name: str, train: pd.DataFrame) -> HierarchicalForecaster:
    task, grouping = TASKS[name], GROUPINGS[name]
    items = EchoStateForecaster(
        series_columns=grouping.keys, past_features=list(task.past) or None, holidays=task.holidays
    )
    model = HierarchicalForecaster(items, levels=grouping.levels)
    return model.fit(train.drop(columns="y"), train["y"])


def scaled_error(
    task: Task, train: pd.DataFrame, test: pd.DataFrame, level: list[str], forecast: np.ndarray
) -> float:
    """MASE of the sums by `level`, each over its seasonal naive error in training."""
    keys = ["everything", *level, "time"]
    past = train.assign(everything=0).groupby(keys)["y"].sum(min_count=1)
    scale = past.groupby(keys[:-1]).diff(task.lag).abs().groupby(keys[:-1]).mean()
    errors = test.assign(everything=0, y=test["y"] - forecast).groupby(keys)["y"].sum().abs()
    return float((errors.groupby(keys[:-1]).mean() / scale.where(scale > 0)).mean())


def scores(
    name: str, model: HierarchicalForecaster, train: pd.DataFrame, test: pd.DataFrame
) -> Iterator[dict[str, object]]:
    """A row for each level. Bands are scored where all the items of a total were observed."""
    task, grouping, X = TASKS[name], GROUPINGS[name], test.drop(columns="y")
    summed, reconciled = model.estimator_.predict(X), model.predict(X)
    n_steps = test["time"].nunique()
    ahead = model.future_frame(n_steps).drop(columns=list(task.known))
    ahead = ahead.merge(X[[*grouping.keys, "time", *task.known]], how="left")[X.columns]
    ahead = ahead.fillna({column: X[column].median() for column in X.select_dtypes("number")})
    bands = model.forecast_quantiles(n_steps, ahead, BAND)
    paths = model.estimator_.sample(n_steps, ahead)
    names = bands.index.names[:-1]
    labels = ahead.merge(test[[*grouping.keys, "time", "y"]], how="left")
    for level in [*grouping.levels, names]:
        by = [labels[key].to_numpy() for key in (*level, "time")]
        actual = labels["y"].groupby(by).sum().where(~labels["y"].isna().groupby(by).any())
        is_level = np.all(
            [(bands.index.get_level_values(key) != "all") == (key in level) for key in names], 0
        )
        ours = bands[is_level].groupby([*level, "time"]).first().to_numpy().T
        theirs = np.quantile(paths.groupby(by).sum(), BAND, axis=1)
        seen, actual = actual.notna().to_numpy(), actual.to_numpy()
        yield {
            "Data": task.title,
            "Level": "items" if level is names else " and ".join(level) or "total",
            "summed": scaled_error(task, train, test, level, summed),
            "reconciled": scaled_error(task, train, test, level, reconciled),
            "n": seen.sum(),
            "inside summed": np.sum((theirs[0] <= actual) & (actual <= theirs[1])),
            "inside reconciled": np.sum((ours[0] <= actual) & (actual <= ours[1])),
            "bias summed": summed.sum() / test["y"].sum() - 1,
            "bias reconciled": reconciled.sum() / test["y"].sum() - 1,
        }


def summary(rows: list[dict[str, object]]) -> pd.DataFrame:
    levels = pd.DataFrame(rows).groupby(["Data", "Level"], sort=False).mean()
    parts = []
    for data, part in levels.groupby("Data", sort=False):
        errors = part[["summed", "reconciled"]]
        errors = pd.concat([errors, errors.mean().to_frame((data, "mean of levels")).T])
        table = errors.round(3).add_prefix("MASE, ")
        table["Change, %"] = (100 * errors["reconciled"] / errors["summed"] - 100).round(1) + 0.0
        for kind in ("summed", "reconciled"):
            table[f"80% band, {kind}"] = (100 * part[f"inside {kind}"] / part["n"]).round(1)
        for kind in ("summed", "reconciled"):
            table[f"Bias in %, {kind}"] = (100 * part[f"bias {kind}"][:1]).round(1)
        parts.append(table)
    return pd.concat(parts).rename_axis(["Data", "Level"]).reset_index()


def accuracy(is_test: bool) -> pd.DataFrame:
    return summary(
        [
            row
            for name in GROUPINGS
            for train, test in cuts(name, is_test)
            for row in scores(name, fitted(name, train), train, test)
        ]
    )


def cost(n_series: int, is_hierarchy: bool) -> dict[str, object]:
    """To be run in a fresh process, whose peak memory then belongs to this model alone."""

    def measured(n: int) -> tuple[float, float]:
        y = make_panel(n)[0]
        item, date = y.index.codes
        levels = [range(n // 100), range(100), y.index.levels[1]]
        y.index = pd.MultiIndex(
            levels, [item // 100, item % 100, date], names=["store", "item", "date"]
        )
        model = (
            HierarchicalForecaster(EchoStateForecaster()) if is_hierarchy else EchoStateForecaster()
        )
        start = time.process_time()
        model.fit(y.index, y)
        middle = time.process_time()
        model.forecast(HORIZON)
        return middle - start, time.process_time() - middle

    measured(200)
    fit, forecast = measured(n_series)
    return {
        "Series": f"{n_series:,}",
        "Model": "With totals by store, by item and of all" if is_hierarchy else "Items alone",
        "Fit, s": round(fit, 1),
        "Forecast, s": round(forecast, 1),
        "Peak memory, GB": round(
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["accuracy", "cost"])
    parts = parser.parse_args().parts
    if "validation" in parts:
        print(accuracy(is_test=False).to_string())
    if "accuracy" in parts:
        write_table("hierarchy_accuracy", accuracy(is_test=True), ["pandas"], "Seed 0.")
    if "cost" in parts:
        rows = []
        for n_series in (10_000, 20_000):
            for is_hierarchy in (False, True):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    rows.append(pool.submit(cost, n_series, is_hierarchy).result())
        note = "CPU seconds on one thread, warm."
        write_table("hierarchy_cost", pd.DataFrame(rows), ["pandas", "scipy"], note)


if __name__ == "__main__":
    main()
