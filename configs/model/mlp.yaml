# The plain baseline: squared error, and no added noise.
defaults:
  - deepcest
  - _self_

name: mlp
loss: squared_error
noise: 0.0
