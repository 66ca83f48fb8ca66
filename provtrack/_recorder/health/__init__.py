"""What a rank records of itself for `diagnose`: stalls, pauses, and its replica's weights."""
