"""Run the DyAd paper's experiments, then write their tables and figures.

Finished runs are skipped, and a killed one resumes. Start the command several times to share the
runs between processes.
"""

import argparse
import sys
from pathlib import Path

from recipes.paper.config import read_runs
from xdyad.errors import InputError, XdyadError


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.paper", description=__doc__)
    parser.add_argument("configs", nargs="+", type=Path, help="YAML files, as in configs/")
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--device", help="by default a GPU if there is one")
    parser.add_argument("--only", nargs="+", metavar="ROW", help="run only the rows of these names")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="check the configs and list the runs")
    action.add_argument("--report", action="store_true", help="report what has finished so far")
    arguments = parser.parse_args(argv)

    runs = [run for config in arguments.configs for run in read_runs(config)]
    names = list(dict.fromkeys(run.name for run in runs))
    if unknown := set(arguments.only or ()) - set(names):
        raise InputError(f"--only names {sorted(unknown)}, but the rows are {names}.")
    # Every row's first seed comes first, so that a job cut short still fills its tables.
    chosen = sorted(
        (run for run in runs if run.name in (arguments.only or names)),
        key=lambda run: run.row.seeds.index(run.seed),
    )
    if arguments.list:
        for run in chosen:
            print(f"{run.name}, seed {run.seed}: {run.path(arguments.out).name}")
        return

    from recipes.paper.report import write_report
    from recipes.paper.runs import work_through

    if not arguments.report:
        work_through(chosen, arguments.out, arguments.device)
    print(write_report(runs, arguments.out))


if __name__ == "__main__":
    try:
        main()
    except XdyadError as error:
        sys.exit(str(error))
