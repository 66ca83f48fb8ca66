"""One thin module for each framework or tracker, over provtrack's public API.

Import the one that you need, as in `from provtrack.integrations import wandb`. Inside an active
run an adapter logs to that run; otherwise it starts one.
"""
