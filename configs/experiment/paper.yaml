# @package _global_
# The recipe of Glang et al.: normalise by the frames at ±100 ppm, denoise by PCA before the fit, and
# train on healthy tissue alone. Its maps can hide a lesion.
defaults:
  - override /targets: paper
data:
  normalisation: baseline
model:
  pathology: 0.0
