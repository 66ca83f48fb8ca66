"""The live viewer, the one-file report, and the display of a run in a notebook.

One front end (`static/`) requests its data from the functions in `endpoints/`. The server calls
them as requests come, and a report carries their responses with it.
"""
