"""Where a file came from, and what came of it."""
