# The best engine for this machine. The native engine is the only one.
name: auto
