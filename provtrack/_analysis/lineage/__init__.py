"""Finds where a file came from, and what came of it.

`targets.walk_store` and `documents.walk_document` give a `walk.Walk`, which `tree` prints. `graph`
turns walks into a graph of runs and files, which `folding` makes small enough to draw. `forks`
finds the checkpoint that a run started from, and `upstream` the runs that `why` needs.
"""
