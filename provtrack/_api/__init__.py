"""Reading: the Store and its RunViews."""
