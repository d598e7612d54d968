# The plain baseline: squared error, and no augmentation.
defaults:
  - deepcest
  - _self_

name: mlp
loss: squared_error
noise: 0.0
pathology: 0.0
