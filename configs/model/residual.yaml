# The linear projection, plus a network that corrects it.
defaults:
  - deepcest
  - _self_

name: residual
