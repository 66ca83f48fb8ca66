"""One module or package for each log format. Each has a row in `_importers.FORMATS`."""
