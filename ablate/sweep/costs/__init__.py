"""What a sweep will cost: memory and disk from the configs alone, and time from a short trial."""
