"""Where the first two generations of prov4ml keep their getters."""

from provtrack.integrations.prov4ml.utils import prov_getters

__all__ = ["prov_getters"]
