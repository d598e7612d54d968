# @package _global_
# Fig. 7 of the linear CEST paper: maps from 110, 55, 39 and 3 inputs.
defaults:
  - paper
  - override /analysis: path
analysis:
  methods: [rowlasso]
  n_random: 0
  sizes: [55, 39, 3]
