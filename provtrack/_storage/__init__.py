"""Reads a store's files as events and tables: compaction, summaries, indexes and S3."""
