"""Keeps a name that saved checkpoints refer to. The code is in `_recorder`."""
