"""Recording: the Run, its buffer and threads, and how it starts and ends."""
