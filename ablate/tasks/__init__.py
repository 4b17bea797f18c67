"""Problems, prompts and data sets. Everything here is text: nothing knows of tensors."""
