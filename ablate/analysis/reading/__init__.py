"""Read cell folders, and arrange them as a report's rows (variants) and columns (evaluations)."""
