name: simulated
protocol: human_7t  # or human_3t, deepcest_3t, rat_7t
n_healthy: 6
n_tumour: 1  # patients are never trained on
n_stroke: 0
n_pool_lesions: 0  # patients with four lesions: amide down, amide up, NOE down and MT down
stroke_share: 0.01  # of the mask
shape: null  # the protocol's: [64, 80, 10] for human_7t
noise: 0.005  # Rician, as a share of M0
normalisation: auto  # or baseline
frame_s: null  # what one frame adds to the scan time: 7.18 for human_7t
m0_frame_s: null  # if an M0 frame takes longer
