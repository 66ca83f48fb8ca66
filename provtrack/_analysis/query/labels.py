"""Labels that tell apart the runs that nobody named, such as `train[lr=0.01]`.

Such a run has its experiment's name. A label is only shown: it depends on the other runs of that
name, so it can change when they come and go, and it does not stand for the run in any call.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Literal

from provtrack._analysis.query.run_row import RunRow, as_text
from provtrack._storage.params import is_path

_MAX_PARTS = 3
_MAX_VALUE_LENGTH = 28
_OPTION = re.compile(r"(?s)--?([A-Za-z_][^=]*)(?:=(.*))?|\+*([A-Za-z_][\w./@-]*)=(.*)")

# What may differ between runs: the n-th plain word of the command, a param, or an option.
Trait = tuple[Literal["word", "param", "option"], str]
Traits = dict[Trait, Any]


def labels_of(rows: Iterable[RunRow], names: Collection[str] | None = None) -> dict[str, str]:
    """Label, by id, the unnamed runs that share a name: those with one of `names`, or all."""
    groups: dict[str, list[RunRow]] = {}
    for row in rows:
        if row.run.name == row.run.experiment and (names is None or row.run.name in names):
            groups.setdefault(row.run.name, []).append(row)
    labels: dict[str, str] = {}
    for name, group in groups.items():
        if len(group) > 1:
            group.sort(key=lambda row: (row.run.started_iso or "", row.run.id))
            for row, parts in zip(group, _numbered(_differences(group)), strict=True):
                labels[row.run.id] = f"{name}[{','.join(parts)}]" if parts else name
    return labels


def _differences(group: Sequence[RunRow]) -> list[list[str]]:
    """Say of each run what was typed for it, and then any param that parts it from runs like it.

    A value that most of the runs have is the usual one, and goes unsaid.
    """
    runs = [_traits(row) for row in group]
    parts: list[list[str]] = [[] for _ in group]
    typed, others = _by_relevance(runs)
    for trait in typed:
        _add_parts(trait, runs, parts, [range(len(runs))])
    for trait in others:
        alike: dict[tuple[str, ...], list[int]] = {}
        for index, said in enumerate(parts):
            alike.setdefault(tuple(said), []).append(index)
        ties = [tie for said, tie in alike.items() if len(tie) > 1 and len(said) < _MAX_PARTS]
        if not ties:
            break
        _add_parts(trait, runs, parts, ties)
    return parts


def _add_parts(
    trait: Trait, runs: Sequence[Traits], parts: list[list[str]], ties: Iterable[Sequence[int]]
) -> None:
    """Add the trait to the parts of each run whose value is unusual, in the ties that it splits."""
    values = [repr(run[trait]) if trait in run else None for run in runs]  # 1 is not 1.0 or True
    counts = Counter(values)
    for tie in ties:
        if len({values[index] for index in tie}) > 1:
            for index in tie:
                is_unusual = values[index] is not None and 2 * counts[values[index]] <= len(runs)
                if is_unusual and len(parts[index]) < _MAX_PARTS:
                    parts[index].append(_part(trait, runs[index][trait]))


def _numbered(differences: list[list[str]]) -> Iterable[list[str]]:
    """Number the runs that are still alike, from the first that was started."""
    totals = Counter(map(tuple, differences))
    seen: Counter[tuple[str, ...]] = Counter()
    for parts in map(tuple, differences):
        seen[parts] += 1
        yield [*parts, f"#{seen[parts]}"] if totals[parts] > 1 else list(parts)


def _traits(row: RunRow) -> Traits:
    traits: Traits = {("param", name): value for name, value in row.params.items()}
    command = row.run.command
    if "ipykernel_launcher" in command:  # A notebook's arguments are not the user's.
        return traits
    # What comes before the script is for Python or a launcher.
    script = next((n for n, word in enumerate(command) if word.endswith((".py", ".sh"))), 0)
    awaiting_value: Trait | None = None
    n_words = 0
    for word in command[script + 1 :]:
        option = _OPTION.fullmatch(word)
        if option:
            trait: Trait = ("option", option[1] or option[3])
            traits[trait] = option[2] if option[1] else option[4]
            awaiting_value = trait if traits[trait] is None else None
        elif awaiting_value:
            traits[awaiting_value], awaiting_value = word, None
        else:
            traits["word", str(n_words)] = word
            n_words += 1
    return traits


def _by_relevance(runs: Sequence[Traits]) -> tuple[list[Trait], list[Trait]]:
    """Return the traits that were typed, and the other params that differ, with numbers first."""
    examples: Traits = {}
    for traits in runs:
        examples.update(traits)
    params = [trait for trait in examples if trait[0] == "param"]
    by_name = {name.rpartition(".")[2]: (kind, name) for kind, name in params}
    by_name |= {name: (kind, name) for kind, name in params}
    # A param stands in for its option, since it also has the value of a run that left that out.
    words = [trait for trait in examples if trait[0] == "word"]
    options = [by_name.get(t[1].replace("-", "_"), t) for t in examples if t[0] == "option"]
    typed = list(dict.fromkeys(words + options))

    def differs(trait: Trait) -> bool:
        """A param that some runs lack and the rest agree on may only not have been logged yet."""
        example = repr(examples[trait])
        return any(trait in traits and repr(traits[trait]) != example for traits in runs)

    others = [trait for trait in params if trait not in typed and differs(trait)]
    others.sort(key=lambda t: (is_path(examples[t]), not isinstance(examples[t], int | float)))
    return typed, others


def _part(trait: Trait, value: Any) -> str:
    kind, name = trait
    if kind == "option" and value is None:
        return name
    text = as_text(value)
    if kind == "word" or is_path(value):
        text = os.path.basename(text.rstrip("/")) or text
    if len(text) > _MAX_VALUE_LENGTH:
        text = "..." + text[3 - _MAX_VALUE_LENGTH :]
    return text if kind == "word" else f"{name}={text}"
