# @package _global_
# The linear CEST paper normalises by the frames at ±100 ppm.
data:
  normalisation: baseline
