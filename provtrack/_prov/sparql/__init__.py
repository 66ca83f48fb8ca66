"""Runs SPARQL over a store or a PROV document. `queries.QueryGraph` is the way in."""
