"""The cell folder, its identity and formats, and the W&B mirror. Files on disk are the record."""
