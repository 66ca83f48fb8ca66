"""The way from the buffer to the store."""
