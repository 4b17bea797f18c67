# The untrained model.
name: base
source: none
