# @package _global_
# Fig. 3 of the KALE paper: six levels of added noise at 3 T, here Rician too.
defaults:
  - override /analysis: methods
data:
  protocol: human_3t
  n_healthy: 0
  n_tumour: 0
  n_stroke: 5
  noise: 0
targets:
  pools: four_pool_3t
analysis:
  added_noise: [0.005, 0.01, 0.015, 0.02, 0.025, 0.03]
