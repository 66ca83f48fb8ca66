"""The public `Lineage` lives in `provtrack._api.lineage`."""

import importlib

Lineage = importlib.import_module("provtrack._api.lineage").Lineage
