"""The one loop that every objective runs through."""
