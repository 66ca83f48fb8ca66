"""Reading the sensors, off the training thread."""
