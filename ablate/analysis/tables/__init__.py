"""Each table is built once, as a `Sheet`, and written in any format."""
