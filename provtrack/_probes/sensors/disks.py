"""Moved to `host`."""

from provtrack._probes.sensors.host import DiskProbe, store_space

__all__ = ["DiskProbe", "store_space"]
