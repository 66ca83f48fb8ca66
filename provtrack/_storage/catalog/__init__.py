"""The runs of a store at a glance, and the indexes that make that fast."""
