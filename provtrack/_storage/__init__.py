"""One run's files, seen as events and tables."""
