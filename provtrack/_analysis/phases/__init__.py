"""What the timed phases show: where a step's time goes, and which rank lags."""
