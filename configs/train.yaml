defaults:
  - _self_
  - data: simulated
  - targets: plain
  - model: rowlasso
  - split: leave_one_out
  - trainer: default
  - analysis: none
  - experiment: null

out: null  # a new folder under runs/
overwrite: false
seed: 0  # of the simulated cohort and of added noise
cache: .cache/cestlearn  # fitted targets; null switches the cache off
