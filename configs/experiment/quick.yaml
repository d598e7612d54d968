# @package _global_
# A small simulated cohort, to try things out in seconds.
data:
  n_healthy: 3
  shape: [32, 40, 4]
