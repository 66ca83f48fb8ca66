"""Gives each trial of a command a run of its own, whichever library marks the trial."""
