# @package _global_
# Which methods lower the error without erasing a lesion that covers 1% of the mask?
defaults:
  - override /analysis: methods
data:
  n_healthy: 0
  n_tumour: 0
  n_stroke: 12
  noise: 0.01
