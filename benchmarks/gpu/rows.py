"""The rows of the one table that `make gpu` prints."""

from typing import NamedTuple


class Row(NamedTuple):
    """A measurement. `is_met` is None where there is no target."""

    measure: str
    value: str
    target: str = ""
    is_met: bool | None = None


def as_table(rows: list[Row]) -> str:
    verdicts = {None: "", True: ": met", False: ": **missed**"}
    lines = [
        f"| {row.measure} | {row.value} | {row.target}{verdicts[row.is_met]} |" for row in rows
    ]
    return "\n".join(["| measure | value | target |", "|---|---:|---|", *lines])
