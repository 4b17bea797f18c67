# One worked example, from which a very small model takes the form of a short answer.
system: Answer briefly.
template: '{question}'
format: boxed
example:
  - A jar has 50 nuts. 20 are eaten. How many nuts does it have now?
  - "50 - 20 = 30\n\\boxed{30}"
