"""Makes a run again in a scratch directory, and compares the two.

`plan` works out what would be run, `execute` runs it, and `verdict` compares the results.
"""
