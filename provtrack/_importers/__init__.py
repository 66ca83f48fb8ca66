"""Other trackers' logs, as ordinary runs.

`detect` finds sources, each format's module reads one into a `Draft`, and `publish` decides whether
that is a new run or more of a known one.
"""
