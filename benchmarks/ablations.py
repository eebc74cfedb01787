"""The cost of halving and of doubling each tuning constant, on windows before the test parts."""

import argparse
import warnings
from dataclasses import fields
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.demand_data import TASKS, Window, windows
from benchmarks.demand_models import echo_state
from benchmarks.forecast_models import OURS
from benchmarks.forecast_runs import cuts_of
from benchmarks.report import write_table
from skreservoir._features.tuning import TUNING
from skreservoir.exceptions import UnseenValueWarning

PANELS = "m3_quarterly", "m3_yearly", "tourism_monthly", "nn5"
N_WINDOWS = {"madrid_transport": 3, "prices_de": 2, "prices_np": 2}


@cache
def validation_windows(name: str) -> list[Window]:
    return windows(name, TASKS[name].n_windows, N_WINDOWS.get(name, 1))


def errors() -> pd.Series:
    """The MASE on each set."""
    scores = {
        name: np.mean([each.scores(echo_state(each))["MASE"] for each in validation_windows(name)])
        for name in TASKS
    }
    for name in PANELS:
        cuts = cuts_of(name, validation=True)
        scores[name] = cuts[0].mase(OURS["echo"](cuts, ()).mean)
    return pd.Series(scores)


def costs(name: str, usual: pd.Series) -> dict[str, str]:
    value, row = getattr(TUNING, name), {"Constant": f"`{name}`"}
    row["Value"] = f"{value:g}"
    for label, factor in (("Halved", 0.5), ("Doubled", 2)):
        setattr(TUNING, name, type(value)(value * factor))
        ratios = errors() / usual
        row[label] = f"{gmean(ratios) - 1:+.1%} ({ratios.max() - 1:+.1%})"
    setattr(TUNING, name, value)
    print(row, flush=True)
    return row


def main() -> None:
    names = [each.name for each in fields(TUNING) if each.type in (int, float)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--constants", nargs="+", choices=names, help="only print these")
    chosen = parser.parse_args().constants
    warnings.simplefilter("ignore", UnseenValueWarning)
    usual = errors()
    table = pd.DataFrame(costs(name, usual) for name in chosen or names)
    if not chosen:
        write_table("ablations", table, ["pandas", "holidays"], "Seed 0.")


if __name__ == "__main__":
    main()
