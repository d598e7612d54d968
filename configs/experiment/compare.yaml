# @package _global_
# Is a network worth it? Linear models and networks on equal terms.
defaults:
  - override /analysis: compare
