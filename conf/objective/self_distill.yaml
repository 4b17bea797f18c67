# Self-distillation: the teacher is the policy itself, with the data set's solution in its prompt.
defaults:
  - distill
  - _self_

name: self_distill
teacher_source: self
