"""The loss, as pure tensor functions. P is the number of prompts, G the group size, B samples and T tokens."""
