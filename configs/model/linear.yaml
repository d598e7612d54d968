name: linear
pathology: 0.1  # the weight of virtual lesions, where measured voxels weigh 1; 0 switches them off
