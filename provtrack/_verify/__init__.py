"""Whether a run is as it was recorded."""
