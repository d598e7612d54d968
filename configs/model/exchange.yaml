name: exchange
pathology: 0.2  # the weight of virtual lesions, where measured voxels weigh 1; 0 switches them off

# Set one budget. With none, 39 in 110 of the inputs are retained, or more if a map would be blind.
n_inputs: null
input_ratio: null  # all inputs over those retained
max_seconds: null  # of scan time; a study needs data.frame_s
max_error: null  # the shortest protocol within this standardised error, by inner folds
max_error_ratio: null  # the same, as a multiple of the error with all inputs

selection_targets: []  # empty: the amplitudes other than water's, and b0_shift; or all
target_weights: null  # as in {amide_amplitude: 3}; the others weigh 1

keep: []  # as in [3.5, -3.5@0.72, b1_map]
leave_out: []  # as in [-0.5..0.5]
same_offsets: false  # at every B1 level
b1_ut: null  # use only this level
