"""Asks before a command does what cannot be undone."""

import sys


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def is_confirmed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
