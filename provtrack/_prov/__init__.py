"""Records as a W3C PROV graph."""
