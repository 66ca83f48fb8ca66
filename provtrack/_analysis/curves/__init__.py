"""Series as lines: their means over ranks and over runs, their thinning, and heat maps."""
