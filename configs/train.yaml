# These files choose and override. The defaults stand in cestlearn/settings, and
# `python train.py model=deepcest --cfg` prints those of any choice.
defaults:
  - train_settings
  - _self_
  - data: simulated
  - targets: plain
  - model: rowlasso
  - split: leave_one_out
  - trainer: default
  - analysis: none
  - experiment: null
