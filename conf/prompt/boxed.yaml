system: 'Work through the problem step by step, and end with the final answer in \boxed{}.'
template: '{question}'
format: boxed
