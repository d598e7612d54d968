# What `cestlearn fit` does by default.
pools: five_pool_7t  # a preset or a YAML file
method: voxelwise  # or kale, kale_groupwise, ideal, robust
b0_correction: true
pca: "off"  # a number of components, median or off
b1_correction: true
b1_ut: null  # the mean of the acquired levels
resample_ppm: null  # the step of a regular grid of offsets
k: 3  # these four set KALE's clustering
r_s: null
r_n: null
seed: 0
backend: auto
device: cpu
