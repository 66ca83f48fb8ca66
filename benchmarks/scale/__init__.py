"""Reading at scale, against the targets: `python -m benchmarks.scale`."""
