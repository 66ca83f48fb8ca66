"""Series as lines: their means over ranks and over runs, their spikes, and their thinning."""
