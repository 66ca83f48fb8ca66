"""Reads any tool's PROV document. `documents.load_document` is the way in."""
