# @package _global_
# Figs. 5 and S9 of the linear CEST paper: error against the number of inputs, and which they are.
defaults:
  - paper
  - override /analysis: path
analysis:
  sizes: [39, 27]
