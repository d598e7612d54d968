# Several models on the same folds. If you set `model`, it joins them.
defaults:
  - /model@models.linear: linear
  - /model@models.rowlasso: rowlasso
  - /model@models.exchange: exchange
  - /model@models.mlp: mlp
  - /model@models.deepcest: deepcest
  - /model@models.residual: residual
  - /model@models.deepcest_short: deepcest
  - _self_

name: compare
models:  # null drops one
  deepcest_short:
    input_ratio: 6
lesion: []  # regions whose contrast is reported, by name or label. Empty: every labelled lesion
healthy: []  # one for each lesion
added_noise: [0.005, 0.01, 0.02]  # standard deviations in Z
b0_shifts_ppm: [0.1, 0.2, 0.4]
frame_errors: [0.02, 0.1, 0.3]  # the share of its signal that one frame loses
