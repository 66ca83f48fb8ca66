"""What a logging call does on the caller's thread: check, convert and pack."""
