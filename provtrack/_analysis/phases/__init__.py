"""What the timed phases show: where the time goes, and which rank lags."""
