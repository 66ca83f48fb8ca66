"""How a process finds its run, and how it leaves it."""
