"""The list of what a run has packed. It lies outside the packs, so that a lost pack shows."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from provtrack._format import packs
from provtrack._format.atomic import write_atomically

PACK_LIST = "packed.json"


def read_pack_list(root: Path) -> dict[str, str] | None:
    """Give the pack of each event file that has been packed, or None if the list is damaged."""
    try:
        listed = json.loads((root / PACK_LIST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError):
        return None
    is_valid = isinstance(listed, dict) and all(isinstance(pack, str) for pack in listed.values())
    return listed if is_valid else None


def update_pack_list(root: Path) -> None:
    """Add what the packs hold now. Nothing is taken off, and a damaged list is left as it is."""
    listed = read_pack_list(root)
    events = packs.contents(root).get("events", {})
    now = {name: Path(at.pack).name for name, at in events.items() if name.endswith(".jsonl")}
    if listed is not None and not now.items() <= listed.items():
        write_atomically(root / PACK_LIST, json.dumps(listed | now, indent=0).encode())


def lost_packs(listed: dict[str, str] | None, event_files: Iterable[str]) -> list[str]:
    """Describe the loss. The list must have been read before the event files were listed."""
    if listed is None:
        return [f"{PACK_LIST} cannot be read, so a lost pack would not show. Restore or delete it"]
    lost = Counter(listed[name] for name in listed.keys() - set(event_files)) if listed else {}
    return [
        f"{packs.PACKS}/{pack} is missing, with all that {n_files:,} of the run's writers recorded"
        for pack, n_files in sorted(lost.items())
    ]
