# The question alone, for a model that already knows the format.
system: null
template: '{question}'
format: boxed
