"""The neural ODE tables: python -m benchmarks.neural_odes [TABLE ...]."""

import argparse
import ast

from benchmarks import (
    ode_dynamics,
    ode_gaps,
    ode_network,
    ode_populations,
    ode_spirals,
    ode_systems,
)
from benchmarks.ode_run import Run
from benchmarks.report import write_table

TABLES = {
    "systems": ode_systems.systems,
    "populations": ode_populations.populations,
    "spirals": ode_spirals.spirals,
    "co2": ode_gaps.co2,
    "star": ode_gaps.star,
    "cycles": ode_dynamics.cycles,
    "van_der_pol": ode_dynamics.van_der_pol,
    "steadiness": ode_dynamics.steadiness,
    "mnist": ode_network.mnist,
    "tabular": ode_network.tabular,
    "adjoint": ode_network.adjoint,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"from {', '.join(TABLES)}")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="leave the test data alone")
    parser.add_argument("--no-peers", action="store_true", help="skip the slow peers")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=LITERAL")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    pairs = (setting.split("=", 1) for setting in options.set)
    changes = {name: ast.literal_eval(value) for name, value in pairs}
    run = Run(options.seeds, options.validation, not options.no_peers, changes)

    for name in options.tables or TABLES:
        table, note = TABLES[name](run)
        if run.validation or run.changes or not run.peers:
            print(table.to_string(index=False, float_format="{:.4g}".format), end="\n\n")
        else:
            write_table(f"ode_{name}", table, ["torch", "torchdiffeq"], note)


if __name__ == "__main__":
    main()
