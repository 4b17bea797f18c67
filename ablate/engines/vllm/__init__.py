"""Generation with vLLM, in a subprocess beside the trainer."""
