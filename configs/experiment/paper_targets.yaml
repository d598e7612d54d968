# @package _global_
# Fig. S8 of the linear CEST paper: one selection for all targets, for five, or for each alone.
defaults:
  - paper
  - override /analysis: path
analysis:
  methods: [rowlasso_all, rowlasso, lasso]
  n_random: 0
  sizes: [39]
