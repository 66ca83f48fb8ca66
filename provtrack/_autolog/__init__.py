"""Tracking a program that makes no call to provtrack.

`supervisor` is the process of `provtrack run`. `tracking` is what runs inside each of the
program's own Python processes. Most of those are helpers that never become ranks, so `tracking`
and what it imports load nothing of the writer until it is needed.
"""
