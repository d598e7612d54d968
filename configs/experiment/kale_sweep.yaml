# @package _global_
# Fig. 2 of the KALE paper: K, R_S and R_N on a 3 T slice of its matrix size.
defaults:
  - override /analysis: clustering
data:
  protocol: human_3t
  shape: [256, 256, 1]
  n_healthy: 3
  n_tumour: 0
targets:
  r_s: 120
  r_n: 50
