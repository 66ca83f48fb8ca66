"""Questions that take more than a look-up."""
