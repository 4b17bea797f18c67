"""Tools and games: loading a user's, calling them, and the two that are built in."""
