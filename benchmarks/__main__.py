"""Run every trial and print the table. Exit 1: a target was missed. 2: a trial could not run."""

import argparse
import os
import sys

from benchmarks import network, plan, report, trial


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--peers", required=True, help="the virtual environment of the peers")
    parser.add_argument("--rounds", type=int, default=3, help="repeats of each timing (default 3)")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="TRACKER",
        choices=list(dict.fromkeys(column.tracker for column in plan.COLUMNS)),
        help="run only the columns of these: %(choices)s",
    )
    args = parser.parse_args()
    peers_python = os.path.abspath(os.path.join(args.peers, "bin", "python"))
    if not os.path.exists(peers_python):
        parser.error(f"{args.peers} is not a virtual environment. `make bench` sets one up.")
    if args.rounds < 1:
        parser.error(f"--rounds is {args.rounds}; it must be 1 or more.")

    results: report.Results = {}
    versions: dict[str, str] = {}
    columns = [column for column in plan.COLUMNS if not args.only or column.tracker in args.only]
    trials = plan.trials(args.rounds, columns)
    try:
        network.require_namespaces()
        for number, (cell, each) in enumerate(trials, 1):
            print(f"[{number}/{len(trials)}] {', '.join(cell)}", file=sys.stderr)
            python = sys.executable if each.tracker == "provtrack" else peers_python
            figures, versions[each.tracker] = trial.run(each, python)
            results.setdefault(cell, []).append(figures)
    except (network.NotIsolatedError, trial.TrialError) as error:
        print(error, file=sys.stderr)
        return 2

    print(report.table(results), report.setting(versions, args.rounds), sep="\n\n")
    missed = report.misses(results)
    for row in missed:
        print(f"Missed: {row.title}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
