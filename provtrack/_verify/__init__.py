"""Checks that a run is as it was recorded. `check.Verifier` runs all of the checks."""
