"""Moved to `gpus`."""

from provtrack._probes.sensors.gpus import open_gpus

__all__ = ["open_gpus"]
