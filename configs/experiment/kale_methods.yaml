# @package _global_
# Figs. 4 to 6 of the KALE paper: six rats with a large stroke.
defaults:
  - override /analysis: methods
data:
  protocol: rat_7t
  n_healthy: 0
  n_tumour: 0
  n_stroke: 6
  stroke_share: 0.2
targets:
  pools: five_pool_kale
