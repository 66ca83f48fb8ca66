"""Follows a store from outside its jobs, and tells receivers of each new thing once."""

import time
from collections.abc import Sequence

from provtrack._api.monitor.messages import Message, ending_key, read_messages
from provtrack._api.monitor.outbox import Outbox
from provtrack._api.monitor.receivers import Command, Receiver, Webhook
from provtrack._api.store import Store
from provtrack._errors import ProvtrackError, warn
from provtrack._storage.catalog.listing import Listing
from provtrack._storage.catalog.lookup import listings, read_listing
from provtrack._storage.run import RunRecord

__all__ = ["Command", "Message", "Receiver", "Webhook", "monitor"]

# A whole diagnosis reads every phase, so it gets at most a tenth of the time.
_TIMES_ITS_OWN_COST = 10


def monitor(
    store: Store,
    run_ids: Sequence[str],
    receivers: Sequence[Receiver],
    *,
    interval_s: float,
    once: bool,
) -> bool:
    """Follow these runs until they have ended, or with none the whole store for ever.

    Return whether every message was delivered.
    """
    outboxes = [Outbox(store._paths, receiver) for receiver in receivers]
    thorough_at: dict[str, float] = {}
    is_first = True
    while True:
        runs = _read_runs(store, run_ids)
        ended = [ending_key(run.id, run.attempts) for run in runs if run.status != "running"]
        for outbox in outboxes if is_first and not run_ids else ():
            outbox.begin_after(ended)
        is_first = False
        for run in runs:
            key = ending_key(run.id, run.attempts)
            wanting = [box for box in outboxes if box.wants(key, is_named=bool(run_ids))]
            for message in _look_at(store, run, thorough_at) if wanting else ():
                for outbox in wanting:
                    outbox.add(message)
        for outbox in outboxes:
            outbox.deliver()
        if once or (run_ids and len(ended) == len(runs)):
            return all([outbox.finish() for outbox in outboxes])  # noqa: C419
        time.sleep(interval_s)


def _read_runs(store: Store, run_ids: Sequence[str]) -> list[Listing]:
    paths = store._paths
    try:
        if run_ids:
            return [run for each in run_ids if (run := read_listing(paths.run(each))).attempts]
        return listings(paths)[::-1]
    except OSError as error:
        if run_ids:
            raise
        warn(f"The store cannot be read, and will be tried again: {error}")
        return []


def _look_at(store: Store, run: Listing, thorough_at: dict[str, float]) -> list[Message]:
    began = time.monotonic()
    is_thorough = run.status != "running" or began >= thorough_at.get(run.id, 0.0)
    try:
        messages = read_messages(RunRecord(store._paths.run(run.id)), is_thorough=is_thorough)
    except (OSError, ProvtrackError) as error:
        warn(f"Run {run.id} cannot be read, and will be tried again: {error}")
        return []
    if is_thorough:
        thorough_at[run.id] = began + _TIMES_ITS_OWN_COST * (time.monotonic() - began)
    return messages
