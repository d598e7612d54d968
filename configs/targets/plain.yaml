# What `cestlearn fit` does by default.
pools: five_pool_7t  # a preset or a YAML file
method: voxelwise
b0_correction: true
pca: "off"  # a number of components, median or off
b1_correction: true
b1_ut: null  # the mean of the acquired levels
backend: auto
device: cpu
