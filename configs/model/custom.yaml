# Your own nn.Module: Class(n_inputs, n_outputs, **options).
defaults:
  - /network@_here_
  - _self_

name: custom
module: ???  # FILE.py:Class
options: null
whiten: false  # so that each input stays one offset
