"""`make bench`: ablate beside its peers. docs/measurements.md has the method and the figures."""
