"""Looking after a store. Each job here is safe beside live writers and readers."""
