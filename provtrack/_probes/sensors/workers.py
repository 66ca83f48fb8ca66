"""Moved to `process`."""

from provtrack._probes.sensors.process import WorkersProbe

__all__ = ["WorkersProbe"]
