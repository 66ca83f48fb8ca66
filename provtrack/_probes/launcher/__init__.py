"""Which rank this process is, and how the ranks of one launch find one another."""
