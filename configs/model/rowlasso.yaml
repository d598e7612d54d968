defaults:
  - exchange
  - _self_

name: rowlasso
pathology: 0.1
relative_lambda: null  # another budget: a share of the penalty that removes every input
tolerance: 1.0e-4  # of the optimality conditions, as a share of the penalty
