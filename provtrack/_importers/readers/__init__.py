"""The readers that the layouts in `formats/layouts.py` name for their files."""
