# What all networks share. It is no choice of its own.
loss: likelihood  # or squared_error, reconstruction
beta: 0.5  # 0 is the plain likelihood, and 1 has the gradient of the squared error
whiten: true

noise: 0.002  # added to Z in every step
pathology: 20.0  # the weight of virtual lesions, where measured voxels weigh 1; 0 switches them off
b0_shifts: 0.0  # shifted copies, as a share of the other training voxels
b0_sd_ppm: 0.2

# With no budget, the network takes every input that the constraints allow.
n_inputs: null
input_ratio: null
max_seconds: null
selection: exchange  # or rowlasso, group_l1, or kept for just the inputs of keep
selection_targets: []  # early stopping watches these too
target_weights: null
keep: []
leave_out: []
same_offsets: false
b1_ut: null
