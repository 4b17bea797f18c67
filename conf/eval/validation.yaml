# The problems that data.validation holds out of the training source, on which to choose settings.
benchmarks: [validation]
