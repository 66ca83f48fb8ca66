import pytest


@pytest.fixture
def terminal(terminal, monkeypatch):
    """Before version 14, rich does not know TTY_COMPATIBLE, by which colour is turned off."""
    monkeypatch.setattr("rich.console.Console.is_terminal", False)
    return terminal
