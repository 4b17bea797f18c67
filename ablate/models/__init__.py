"""Finding a model, and turning text into its tokens."""
