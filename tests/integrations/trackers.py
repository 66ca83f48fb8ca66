"""Shared by the tests of the adapters that stand in for another tracker."""

import contextlib
import inspect
import warnings

import provtrack
from provtrack.integrations import _adapter
from tests.support import ROOT

EXAMPLES = ROOT / "examples" / "integrations"


@contextlib.contextmanager
def warned():
    """Gives a list, which afterwards holds provtrack's warnings, as if in a new process."""
    _adapter._warned.clear()
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(w.message) for w in caught if w.category is provtrack.ProvtrackWarning]


def parameters(function):
    """Names and defaults, in order, without `self`, `*args` and `**kwargs`."""
    return [
        (each.name, each.default)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def sources_of(view, label):
    """The labels of the inputs from which the graph derives the entity with this label."""
    records = view.prov().get_records()
    labels = {each.identifier: str(each.label) for each in records if each.is_element()}
    derivations = [each.args[:2] for each in records if type(each).__name__ == "ProvDerivation"]
    return {labels[source] for made, source in derivations if labels[made] == label}
