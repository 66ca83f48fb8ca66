"""The recorder holds `Run`: its calls, their way to disk, and how it starts and ends."""
