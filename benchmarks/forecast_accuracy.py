"""Forecast accuracy with default settings, beside statsforecast and boosted trees.

The tables are made from all saved scores. A peer that has some runs only when --models names it.
"""

import argparse
import time

from benchmarks.forecast_models import OURS, PEERS
from benchmarks.forecast_runs import PLAN, run, saved
from benchmarks.forecast_tables import Tables
from benchmarks.report import write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=PLAN, default=list(PLAN))
    parser.add_argument(
        "--models", nargs="*", choices=OURS | PEERS, help="with no names, only make the tables"
    )
    parser.add_argument(
        "--validation",
        action="store_true",
        help="score on cuts of the training parts, and only print the tables",
    )
    args = parser.parse_args()

    for name in args.sets:
        for model in PLAN[name]:
            by_default = model in OURS or not saved(name, model, args.validation)
            if by_default if args.models is None else model in args.models:
                start = time.perf_counter()
                run(name, model, args.validation)
                print(f"{name} {model}: {time.perf_counter() - start:.1f} s")

    runs = [saved(name, model, False) for name in PLAN for model in PLAN[name]]
    peers = ", ".join(sorted({each["version"] for each in runs if "version" in each}))
    for name, table in Tables(args.validation).all().items():
        if args.validation:
            print(table.to_string(index=False), end="\n\n")
        else:
            write_table(name, table, ["pandas", "torch"], f"Seed 0. Peers from {peers}.")


if __name__ == "__main__":
    main()
