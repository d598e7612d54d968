# @package _global_
# Fig. 9 of the linear CEST paper: a 3 T patient from 55 and 18 offsets, after three healthy subjects.
defaults:
  - override /targets: paper
  - override /split: none
data:
  protocol: deepcest_3t
  n_healthy: 3
targets:
  pools: four_pool_3t
model:
  n_inputs: 18
  pathology: 0.0
