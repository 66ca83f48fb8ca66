"""The probes that describe something once: the code, its machine, its models and its data."""
