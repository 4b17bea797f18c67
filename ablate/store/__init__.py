"""The cell folder, its identity, its formats and its lock. Files on disk are the record."""
