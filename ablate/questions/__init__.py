"""Questions that choose their own cells: `compare` and `why`. Each decision follows from stored results alone."""
