"""Moved to `host`."""

from provtrack._probes.sensors.host import NetworkProbe

__all__ = ["NetworkProbe"]
