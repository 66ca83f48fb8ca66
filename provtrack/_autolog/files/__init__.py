"""The files that a program reads and writes, as a run's inputs and outputs."""
