# A dense network with a mean and a standard deviation for each target.
defaults:
  - /network@_here_
  - _self_

name: deepcest
hidden: [100, 100, 100]
