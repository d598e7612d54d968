name: methods
# The first is the baseline of the paired tests. pca is voxelwise after targets.pca.
methods: [voxelwise, pca, ideal, kale, kale_groupwise, robust]
lesion: stroke  # a region's name, or a number in the label map
healthy: contralateral
added_noise: []  # standard deviations in Z
noise_kinds: [gaussian, rician]
