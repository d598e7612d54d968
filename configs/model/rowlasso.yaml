defaults:
  - exchange
  - _self_

name: rowlasso
relative_lambda: null  # another budget: a share of the penalty that removes every input
tolerance: 1.0e-4  # of the optimality conditions, as a share of the penalty
