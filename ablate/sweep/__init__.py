"""A sweep from its command to its summary: compose, check, queue, launch, summarise."""
