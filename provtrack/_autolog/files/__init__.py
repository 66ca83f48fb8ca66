"""Records the files that a program reads and writes as a run's inputs and outputs.

`watcher` sees each access, `resolver` decides what it was, and `artifacts` logs it.
"""
