"""Tables and figures, read from cell folders."""
