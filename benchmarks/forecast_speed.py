"""Time to fit and forecast a panel on one thread, beside statsforecast.

The peers' times are those saved with their scores, unless --time-peers is given.
"""

import argparse

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.forecast_models import OURS
from benchmarks.forecast_runs import cuts_of, run, saved
from benchmarks.forecast_tables import TITLES
from benchmarks.report import median_seconds, write_table

RACES = {"echo": ("m3_monthly", ("ets", "theta")), "latent": ("nn5", ("ets",))}


def race(model: str, time_peers: bool) -> pd.DataFrame:
    name, peers = RACES[model]
    cuts = cuts_of(name, validation=False)
    seconds = median_seconds(lambda: OURS[model](cuts, ()), repeats=3)
    rows = []
    for peer in peers:
        if time_peers or not saved(name, peer, validation=False):
            run(name, peer, validation=False)
        theirs = saved(name, peer, validation=False)
        speed_up = theirs["seconds"] / seconds
        rows.append(
            {
                "Set": TITLES[name],
                f"{TITLES[model]}, s": f"{seconds:.2f}",
                "Peer": f"{TITLES[peer]} ({theirs['version']})",
                "Peer, s": f"{theirs['seconds']:.1f}",
                "Speed-up": f"{speed_up:.1f}x",
            }
        )
    return pd.DataFrame(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--time-peers", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for model in args.models:
            table = race(model, args.time_peers)
            write_table(f"forecast_speed_{model}", table, ["torch"], "One thread, seed 0.")


if __name__ == "__main__":
    main()
