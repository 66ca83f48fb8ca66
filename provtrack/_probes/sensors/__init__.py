"""What is sampled while a run lasts. `reading` is the interface, and a source is one file."""
