# RAFT++, arXiv:2504.11343: every right answer, with a clipped ratio.
defaults:
  - raft
  - _self_

name: raft_pp
selection: correct
surrogate: clipped_ratio
