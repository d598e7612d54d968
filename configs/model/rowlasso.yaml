name: rowlasso
# Set one of the next two. With neither, the paper's share is retained: 39 of 110 inputs.
n_inputs: null
relative_lambda: null  # as a share of the penalty that removes every input
selection_targets: []  # empty: the amplitudes other than water's, and b0_shift
tolerance: 1.0e-4  # of the optimality conditions, as a share of the penalty
