"""Loading, checking and calling a user's own functions."""
