"""The live viewer, the one-file report and a run's face in a notebook.

One front end (`static/`) asks questions (`answers/`). The server answers them as they come, and a
report carries the answers with it. It reads only through the public API.
"""
