"""Weights & Biases. A run is a copy of a cell's files, never the record itself."""
