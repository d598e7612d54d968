"""The default hyperparameters of networks and of rowLASSO, shared by settings and modules."""

HIDDEN = (100, 100, 100)
"""The widths of a dense network's hidden layers."""
BETA = 0.5
"""The weighting of the likelihood: 0 is the plain one, and 1 has the squared error's gradient."""
NOISE = 0.002
"""The standard deviation of the noise that is added to Z in every step of a network's training."""
NETWORK_PATHOLOGY = 20.0
"""The weight of the virtual lesions in a network's training, where the measured voxels weigh 1."""
LEARNING_RATE = 0.006
"""A network's peak learning rate."""
BATCH_SIZE = 512
"""The number of voxels in one step of a network's training."""
TOLERANCE = 1e-4
"""How far rowLASSO's optimality conditions may be off, as a share of the penalty."""
MAX_STEPS = 200_000
"""The most proximal steps that rowLASSO takes."""
