"""Measures provtrack on a GPU, and runs the tests that need one: `make gpu`."""
