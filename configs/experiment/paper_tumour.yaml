# @package _global_
# Fig. 8 of the linear CEST paper: trained on five healthy subjects, and applied to a patient.
defaults:
  - paper
  - override /split: none
data:
  n_healthy: 5
