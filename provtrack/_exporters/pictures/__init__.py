"""Draws graphs: `run_boxes` chooses a run's boxes, `layout` places them, `svg` and `dot` draw."""
