"""Plants faults in real jobs of several ranks, and counts how many `diagnose` names rightly."""
