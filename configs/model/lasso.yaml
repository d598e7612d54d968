# Each selection target gets its own n_inputs inputs. The scan needs all of them.
defaults:
  - exchange
  - _self_

name: lasso
pathology: 0.1
selection_targets: [all]
