"""What `provtrack show` draws: the `run` page with its sections, and the `live` one."""
