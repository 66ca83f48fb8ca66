"""`provtrack diagnose` says why a run hangs, died, diverged or crawls."""

import argparse

from provtrack import open_store
from provtrack._cli import as_json
from provtrack._cli.pages.diagnosis import print_diagnosis
from provtrack._cli.parsing import add_run
from provtrack._cli.screen import Screen


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if a finding is an error."
    add_run(parser)


def run(args: argparse.Namespace) -> int:
    diagnosis = open_store(args.store).run(args.run).diagnose()
    if args.json:
        as_json.print_object(diagnosis)
    else:
        print_diagnosis(Screen(), diagnosis)
    return 0 if diagnosis.ok else 1
