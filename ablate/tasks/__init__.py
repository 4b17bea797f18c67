"""Problems, prompts, rewards and grading. Text only: nothing here knows of tokens or tensors."""
