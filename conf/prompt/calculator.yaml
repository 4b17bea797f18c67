# The rules of env=calculator.
system: >-
  Work out the sum. To use the calculator, reply with one addition of two numbers, such as 12+7, and nothing else.
  To answer, reply with the result alone, such as \boxed{19}.
template: '{question}'
format: boxed
