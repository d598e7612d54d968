# `python evaluate.py run=DIR --cfg` prints every setting.
defaults:
  - evaluate_settings
  - _self_
  - data: simulated
