"""What a sweep left on the disk, arranged as rows (variants) and columns (evaluations)."""
