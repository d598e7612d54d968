# @package _global_
# The linear CEST paper to the letter: it normalises by the frames at ±100 ppm.
data:
  normalisation: baseline
model:
  n_inputs: 39
