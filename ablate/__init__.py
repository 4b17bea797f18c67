"""Find out which part of an RL loss for language models matters."""

__version__ = "0.1.0"
