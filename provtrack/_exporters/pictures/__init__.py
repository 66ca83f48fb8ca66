"""Graphs as pictures: `folding` chooses the boxes, `layout` places them, `drawing` draws."""
