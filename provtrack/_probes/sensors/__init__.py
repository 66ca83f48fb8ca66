"""The sensors that are sampled while a run lasts. `reading` is their interface."""
