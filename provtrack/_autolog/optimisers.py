"""What is known of an optimiser: when it was made, and the settings of its param groups."""

import weakref
from time import perf_counter_ns
from typing import Any

# These keys of a param group hold its members or its state. `initial_lr` is reported as `lr`.
_NOT_SETTINGS = frozenset({"params", "param_names", "step", "initial_lr"})


class OptimiserRecord:
    """Follows one optimiser without keeping it alive, and without putting anything on it."""

    def __init__(self, optimiser: Any) -> None:
        self.optimiser = weakref.ref(optimiser)
        self.made_ns = perf_counter_ns()
        self._given_rates: dict[int, object] = {}  # by the number of the group
        self._loaded_rates: dict[int, object] = {}

    def note_new_group(self, groups: list[dict[str, Any]]) -> None:
        """Remember the last group's rate, before a schedule overwrites it."""
        self._given_rates[len(groups) - 1] = _plain(groups[-1].get("lr"))

    def note_loaded_groups(self, groups: list[dict[str, Any]]) -> None:
        """Remember the rates that a checkpoint has put in place of the given ones."""
        self._loaded_rates = {number: group.get("lr") for number, group in enumerate(groups)}

    def settings(self) -> dict[str, Any]:
        """Return the groups' settings. One in which the groups differ is listed for each group."""
        optimiser = self.optimiser()
        if optimiser is None:
            return {}
        groups = [self._settings_of(*numbered) for numbered in enumerate(optimiser.param_groups)]
        defaults = getattr(optimiser, "defaults", {})
        settings: dict[str, object] = {"name": type(optimiser).__name__}
        for name in dict.fromkeys(name for group in groups for name in group):
            values = [group.get(name) for group in groups]
            if all(value == values[0] for value in values):
                settings[name] = values[0]
                continue
            settings |= {f"group{number}.{name}": value for number, value in enumerate(values)}
            if _plain(defaults.get(name)) in values:
                settings[name] = _plain(defaults.get(name))
        return {name: value for name, value in settings.items() if value is not None}

    def _settings_of(self, number: int, group: dict[str, Any]) -> dict[str, Any]:
        settings = {
            name: _plain(value)
            for name, value in group.items()
            if isinstance(name, str) and name not in _NOT_SETTINGS
        }
        settings["lr"] = _plain(self._unscheduled_rate(number, group))
        if "max_momentum" in group:  # a schedule moves the momentum between this and its base
            settings.pop("momentum", None)
            settings.pop("betas", None)
        return settings

    def _unscheduled_rate(self, number: int, group: dict[str, Any]) -> object:
        """Return the rate that was set for a group, and not the one that a schedule has reached."""
        for name in ("max_lr", "initial_lr"):  # OneCycleLR keeps the first, and all keep the second
            if name in group:
                return group[name]
        rate = group.get("lr")
        # A loop that schedules the rate by hand has assigned another object since the load.
        if isinstance(rate, float) and rate is self._loaded_rates.get(number):
            return rate
        return self._given_rates.get(number, rate)


def step_count(optimiser: Any) -> int | None:
    """Return how many steps the optimiser says it has taken. SGD, for one, does not count them."""
    holders = [*optimiser.state.values(), *optimiser.param_groups]
    counts = [holder["step"] for holder in holders if isinstance(holder, dict) and "step" in holder]
    # A parameter that has not always had a gradient has a lower count than the rest.
    return max(map(int, counts), default=None)


def _plain(value: Any) -> Any:
    """Return a setting as a built-in value, or None if it is none or would wait for a device."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple | list) or type(value).__name__ == "ListConfig":
        items = [_plain(item) for item in value]
        return None if None in items else items
    if getattr(value, "ndim", None) == 0 and getattr(value, "is_cpu", True):
        return value.item()
    return None
