"""Queries over many runs: the filter language, sorting, grouping and SQL."""
