# @package _global_
# Fig. 6 of the linear CEST paper: rowLASSO against fits of regularly undersampled spectra.
defaults:
  - paper
  - override /analysis: undersampling
analysis:
  correct_first: true
