"""Analyses of what runs recorded: lineage, diffs, timing, curves, outliers and queries."""
