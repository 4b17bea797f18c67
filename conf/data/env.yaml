# The environment makes its own problems, from seeds. A game always does.
name: env
size: 1800
