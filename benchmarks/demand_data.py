"""Real demand with calendars and covariates, cut into windows and scored as fev-bench does."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from benchmarks.report import data_path

DECILES = np.arange(1, 10) / 10


@dataclass(frozen=True)
class Task:
    """`lag` is that of the naive forecast whose error in training scales each series."""

    title: str
    freq: str
    horizon: int
    n_windows: int
    lag: int
    known: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    past: tuple[str, ...] = ()
    holidays: str | None = None


_BAKERY = (
    *("is_schoolholiday", "is_holiday", "is_holiday_next2days"),
    *("promotion_currentweek", "promotion_lastweek"),
)
_PRICES = ("forecast_1", "forecast_2")
TASKS = {
    "bakery": Task(
        "Bakery", "D", 28, 6, 7, _BAKERY, ("store", "product"), ("rain", "temperature"), "DE"
    ),
    "madrid_transport": Task("Madrid transport", "D", 28, 10, 7, holidays="ES-MD"),
    "m5_sample": Task(
        *("M5 sample", "D", 28, 3, 7),
        *(("price", "snap", "event"), ("item", "department", "store"), (), "US"),
    ),
    "orange_juice": Task(
        *("Orange juice", "7D", 8, 3, 1),
        *(("price", "rival_price", "deal", "feature"), ("store", "brand")),
    ),
    "prices_de": Task("Power prices, DE", "h", 24, 20, 24, _PRICES, holidays="DE"),
    "prices_np": Task("Power prices, NP", "h", 24, 20, 24, _PRICES, holidays="NO"),
    "australian_tourism": Task("Australian tourism", "QE", 8, 2, 4),
}


@dataclass(frozen=True)
class Window:
    """Long tables with `series`, `time`, `y` and covariates. `test` has the observed rows."""

    task: Task
    train: pd.DataFrame
    ahead: pd.DataFrame

    @cached_property
    def is_scored(self) -> np.ndarray:
        return self.ahead["y"].notna().to_numpy()

    @cached_property
    def test(self) -> pd.DataFrame:
        return self.ahead[self.is_scored]

    @cached_property
    def scale(self) -> np.ndarray:
        changes = self.train.groupby("series")["y"].diff(self.task.lag).abs()
        means = changes.groupby(self.train["series"]).mean()
        return self.test["series"].map(means.where(means > 0)).to_numpy(float)

    def scores(self, deciles: np.ndarray) -> dict[str, float]:
        """For forecasts of shape (n_test_rows, 9)."""
        errors = (self.test["y"].to_numpy()[:, None] - deciles) / self.scale[:, None]
        errors = errors[~np.isnan(self.scale)]
        return {
            "MASE": np.abs(errors[:, 4]).mean(),
            "SQL": 2 * (errors * (DECILES - (errors < 0))).mean(),
            "coverage": np.mean((errors[:, 0] >= 0) & (errors[:, -1] <= 0)),
        }


@cache
def load(name: str) -> pd.DataFrame:
    """Each series on its full grid."""
    task = TASKS[name]
    table = pd.read_csv(data_path(f"demand/{name}.csv.gz"), parse_dates=["time"])
    table = table[["series", "time", *task.known, *task.static, *task.past, "y"]]
    parts = []
    for _, rows in table.groupby("series"):
        rows = rows.set_index("time").asfreq(task.freq).reset_index()
        parts.append(rows.fillna(rows.loc[0, ["series", *task.static]].to_dict()))
    return pd.concat(parts, ignore_index=True)


def windows(name: str, skipped: int = 0, n_windows: int | None = None) -> list[Window]:
    """The last windows end to end, oldest first; or those before the last `skipped`."""
    task, table = TASKS[name], load(name)
    left = table.groupby("series").cumcount(ascending=False) // task.horizon
    places = range(skipped, skipped + (n_windows or task.n_windows))
    return [Window(task, table[left > i], table[left == i]) for i in reversed(places)]


def lockdown_window() -> Window:
    """Melbourne's pedestrians for 86 days from 1 March 2021, a year after the first lockdown."""
    table = pd.read_csv(data_path("demand/pedestrians.csv"), parse_dates=["ds"])
    table = table.set_index("ds").asfreq("D").reset_index(names="time").assign(series="all")
    task, is_past = Task("Pedestrians", "D", 86, 1, 7), table["time"] < "2021-03-01"
    return Window(task, table[is_past], table[~is_past].head(task.horizon))
