name: matrices
file: null  # in the layout of linearCEST_demodata.mat. Or give x and y
x: null  # voxels × inputs, as in data.mat:X
y: null  # voxels × targets
subjects: null  # a subject's number for each row
test_x: null
test_y: null
target_names: []
# What the columns of x are: the B1 maps, then each level's offsets without the M0 frames.
offsets: null  # the scan's offset list, in ppm
b1_ut: []
b1_maps: []  # b1_map, b1_readout_map or both
normalisation: null  # auto (by M0) or baseline. With it, the model can predict from scans
frame_s: null
m0_frame_s: null
