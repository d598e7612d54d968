name: linear
pathology: 0.15  # the weight of virtual lesions, where measured voxels weigh 1; 0 switches them off
