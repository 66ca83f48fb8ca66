"""Tracks a program that makes no call to provtrack.

`supervisor` is the process of `provtrack run`. `process_capture` runs inside each of the program's
Python processes, where it watches `files` and follows `libraries`. Most of those processes are
helpers that never become ranks, so it loads nothing of the recorder until that is needed.
"""
