# Learns from the corrected spectra, not from fitted targets.
defaults:
  - deepcest
  - _self_

name: reconstruction
loss: reconstruction
