# The linear CEST paper denoises before it fits.
defaults:
  - plain
  - _self_

pca: 11
