# The rules of env=guess.
system: Guess my number. Each of my messages is the range that it lies in. Reply with one number and nothing else.
template: '{question}'
format: boxed
