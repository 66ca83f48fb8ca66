"""Whether a run is intact, and whether it can be made again."""
