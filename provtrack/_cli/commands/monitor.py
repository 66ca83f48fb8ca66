"""`provtrack monitor` follows runs, and passes on their findings, alerts and endings."""

import argparse
import math

from provtrack import open_store
from provtrack._api.formatting import printable
from provtrack._api.monitor import Command, Message, Receiver, Webhook, monitor
from provtrack._api.text import dumps
from provtrack._cli.parsing import label


class _Printer:
    label = "Standard output"
    address: str | None = None

    def __init__(self, *, as_json: bool) -> None:
        self._as_json = as_json

    def send(self, message: Message) -> None:
        print(dumps(message.as_fields()) if self._as_json else printable(message.line), flush=True)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if a message could not be delivered."
    meaning = "follow these until they end (default: every run that is live or starts, for ever)"
    parser.add_argument("runs", metavar="RUN", type=label, nargs="*", help=meaning)
    parser.add_argument(
        "--exec", metavar="COMMAND", help="run this in a shell, with each message as JSON on stdin"
    )
    parser.add_argument(
        "--webhook", metavar="URL", help="post each message here, as Slack takes it"
    )
    parser.add_argument(
        "--interval",
        metavar="SECONDS",
        type=_seconds,
        default=2.0,
        help="the pause between looks (default: 2)",
    )
    parser.add_argument("--once", action="store_true", help="look once and exit, as under cron")


def _seconds(argument: str) -> float:
    try:
        seconds = float(argument)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86_400:
        raise argparse.ArgumentTypeError(f"{argument!r} is not a number above 0 and up to 86400")
    return seconds


def run(args: argparse.Namespace) -> int:
    receivers: list[Receiver] = [_Printer(as_json=args.json)]
    if args.exec is not None:
        receivers.append(Command(args.exec))
    if args.webhook is not None:
        receivers.append(Webhook(args.webhook))
    store = open_store(args.store)
    run_ids = list(dict.fromkeys(store.run(ref).id for ref in args.runs))
    return 0 if monitor(store, run_ids, receivers, interval_s=args.interval, once=args.once) else 1
