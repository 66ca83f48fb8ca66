"""What is described once: the code, its software and hardware, its models and its data."""
