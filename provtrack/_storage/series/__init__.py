"""What the tables say, across segments, ranks and attempts."""
